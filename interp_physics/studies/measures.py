"""What a sweep can measure of a run. Each is an analysis, flattened to rows of (metric, at, value)."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, get_args

import pandas as pd
from torch.nn.utils import parameters_to_vector

from interp_physics.analysis.behaviour.accuracy import evaluate
from interp_physics.analysis.behaviour.next_step import error_by_step, error_map
from interp_physics.analysis.behaviour.responses import behaviour
from interp_physics.analysis.circuits.paths import patch_paths
from interp_physics.analysis.decode.delta_n import DeltaN, delta_n
from interp_physics.analysis.decode.nonlinear import probe_nonlinear
from interp_physics.analysis.decode.scoring import contrasted
from interp_physics.analysis.injection.bottleneck import bottleneck_content
from interp_physics.analysis.injection.gates import gate_usage
from interp_physics.analysis.injection.transfer import law_transfer
from interp_physics.analysis.intervene.erasure import erase
from interp_physics.analysis.intervene.steering import steer
from interp_physics.analysis.law.force_law import force_law
from interp_physics.analysis.law.result import ForceLaw
from interp_physics.analysis.law.rules import Verdict
from interp_physics.errors import InputError
from interp_physics.models.native.network import Network
from interp_physics.studies.measuring import Measures, Subject, training_log
from interp_physics.training.swap import swap_law
from interp_physics.worlds import registry
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories

Rows = Iterable[tuple[str, float | None, float]]
_POSITIONS = (0, 1, 4, 9, 19, 49, 98)
_NOISES = (0, 0.02, 0.1, 0.3, 0.62, 1.25, 2.5)
_STEP_OF_A_BALL = 10
"""The move that those noises were chosen for."""
_SHIFTS: Mapping[str, Sequence[float]] = {
    "speed": (5, 15, 25, 35, 45),
    "gravity": (0, 5, 10, 20, 40, 69),
    "elasticity": (0.3, 0.5, 0.75, 0.9, 1),
}
_FEW = 2000
"""Probes get all of the test trajectories, and other analyses at most this many."""


def _rows(table: pd.DataFrame, *keys: str, value: str = "value", prefix: str = "", at: int | None = None) -> Rows:
    names = table[list(keys)].astype(str).agg(" ".join, axis=1)
    return [(f"{prefix} {name}".strip(), at, number) for name, number in zip(names, table[value], strict=True)]


def _scores(result: DeltaN, prefix: str = "", at: int | None = None) -> Rows:
    return _rows(result.table, "condition", "metric", prefix=prefix, at=at)


def _accuracy(run: Subject) -> Rows:
    return _rows(evaluate(run.model, run.sample(_FEW)).where(predictor="model"), "metric")


def _delta_n(run: Subject) -> Iterator:
    for prefix, protocol in {"": "held-out", "paper": "paper"}.items():
        result = delta_n(run.model, run.count if protocol == "paper" else run.weighted, protocol=protocol)
        yield from _scores(result, prefix)
        probes = result.probes.table.query("condition in ('trained', 'untrained')")
        yield from _rows(probes[probes.best], "condition", "target", value="r2", prefix=prefix)
        before_layers = probes[probes.site == run.model.residual_sites[0]]
        first = before_layers[before_layers.target.isin(run.model.world.group(result.groups[0]))]
        for condition, r2 in first.groupby("condition").r2.mean().items():
            yield f"{prefix} {condition} {result.groups[0]} before the layers".strip(), None, r2


def _gnn_ablated(run: Subject) -> Rows:
    return _scores(delta_n(run.model, run.weighted.with_shuffled_graph()), "ablated") if run.model.gnn else []


def _nonlinear(run: Subject) -> Iterator:
    probes = probe_nonlinear(run.model, run.weighted, targets=list(contrasted(run.model.world)))
    yield from _scores(DeltaN.of(probes, run.model.world), "nonlinear")


def _behaviour(run: Subject) -> Iterator:
    for row in behaviour(run.model, run.sample(_FEW)).table.itertuples():
        yield f"{row.predictor} {row.metric}", row.k, row.value


def _use(run: Subject) -> Iterator:
    erased = erase(run.model, run.sample(_FEW), concepts="force").table
    yield from _rows(erased, "site", "erased", "metric", prefix="erase")
    steered = steer(run.model, run.sample(_FEW), concepts="force").table
    for column in ("gain", "error"):
        yield from _rows(steered, "site", "condition", value=column, prefix=f"steer {column}")
    yield from _rows(patch_paths(run.model, run.sample(500)).table, "path", value="effect", prefix="path")


def _force_law(model: Network, run: Subject) -> ForceLaw:
    return force_law(model, run.sample(500))


def _verdict(law: ForceLaw, prefix: str, at: int | None = None) -> Rows:
    """A row for each verdict, which is 1 if it is the one given."""
    return [(f"{prefix} {verdict}", at, float(law.verdict == verdict)) for verdict in get_args(Verdict)]


def _law(run: Subject) -> Iterator:
    """`at` is the steps since the kick."""
    law = _force_law(run.model, run)
    yield from _verdict(law, "verdict")
    for row in law.where(metric="error", predictor="model").itertuples():
        yield "law error", row.k, row.value
    yield "law explained", None, law.explained
    constants = law.table.dropna(subset="term")
    if len(constants):
        yield from _rows(constants, "metric", "coordinate", "term", prefix="law")


def _law_over_training(run: Subject) -> Iterator:
    for step, model in run.snapshots().items():
        law = _force_law(model, run)
        yield from _verdict(law, "snapshot verdict", step)
        for row in law.where(metric="error", predictor="model").itertuples():
            yield f"snapshot law error at k = {row.k:g}", step, row.value


def _gates(run: Subject) -> Rows:
    if not run.model.gnn:
        return []
    return _rows(gate_usage(run.model, run.sample(500)).table.query("metric != 'benefit'"), "metric", "site")


def _bottleneck(run: Subject) -> Rows:
    if not run.model.config.bottleneck:
        return []
    return _rows(bottleneck_content(run.model, run.sample(_FEW)).table, "condition", "part", "metric")


def probed_steps(world: World) -> list[int]:
    """Steps at which a model of the full context has seen as much as the published contexts have."""
    return [step for step in _POSITIONS if step < world.steps - 1]


def _along_positions(run: Subject) -> Iterator:
    for step in probed_steps(run.model.world):
        yield from _scores(delta_n(run.model, run.count, positions=step), "position", step + 1)


def _over_training(run: Subject) -> Iterator:
    for step, model in run.snapshots().items():
        yield from _scores(delta_n(model, run.weighted, controls=False), "snapshot", step)


def _gates_over_training(run: Subject) -> Iterator:
    for step, model in run.snapshots().items():
        rows = _gates(Subject(model, run.folder, 200))
        yield from ((f"snapshot {metric}", step, value) for metric, _, value in rows)


_SWAPPED: dict[tuple, Network] = {}
"""Runs that share a GNN go to one worker, and share its swapped forms too."""


def _swapped(model: Network, field: World, name: str) -> Network:
    """Without a GNN there is nothing to swap, and the model stands in for its swapped self."""
    gnn = model.gnn
    if gnn is None:
        return model
    key = name, model.device, model.seed, parameters_to_vector(gnn.parameters()).cpu().numpy().tobytes()
    options: dict[str, Any] = {"steps": min(5000, gnn.config.steps), "seed": model.seed}
    swapped = swap_law(model, field, like=_SWAPPED.get(key), **options)
    _SWAPPED[key] = swapped
    return swapped


def _law_swap(run: Subject) -> Iterator:
    for name in ("two-suns", "uniform-field"):
        field = registry.world(name)
        swapped = _swapped(run.model, field, name)
        table = law_transfer(run.model, field.sample(min(500, run.count)), swapped=swapped).table
        yield from _rows(table, "predictor", "metric", prefix=name)


def _by_step(run: Subject) -> Iterator:
    for row in error_by_step(run.model, run.sample(_FEW)).where(metric="distance").itertuples():
        yield f"{row.predictor} distance", row.step, row.value


def noises(world: World) -> list[float]:
    """The levels to try. In a user's units they are the same shares of a move as for balls."""
    if world.is_built_in():
        return list(_NOISES)
    scale = min(world.units().step) / _STEP_OF_A_BALL
    return [float(f"{noise * scale:.2g}") for noise in _NOISES]


def _allows(world: World, option: str, value: float) -> bool:
    """A user's world may have an option of the same name with other bounds."""
    try:
        world.replace(**{option: value})
    except InputError:
        return False
    return True


def shifts(model: Network, trajectories: Trajectories, noise: Sequence[float]) -> pd.DataFrame:
    """Errors at each level of `noise`, and with each other shift that the world allows. They count from a fifth of
    the way along: by then a model has had time to infer what is hidden."""
    world = trajectories.world
    steps = range(world.steps // 5, world.steps - 1)[-model.window :]
    tables = []
    for option, values in {"noise": noise, **_SHIFTS}.items():
        allowed = [value for value in values if _allows(world, option, value)]
        if not allowed:
            continue
        errors = error_map(model, trajectories, grid={option: allowed}, positions=steps).table
        tables.append(errors.rename(columns={option: "at"}).assign(option=option))
    return pd.concat(tables, ignore_index=True)


def _shifts(run: Subject) -> Iterator:
    for row in shifts(run.model, run.sample(500), noises(run.model.world)).itertuples():
        yield f"{row.option} {row.predictor} {row.metric}", row.at, row.value


def _training_loss(run: Subject) -> Iterator:
    log = training_log(run)
    for _, part in log.groupby(log.index * 40 // len(log)):
        yield "training loss", part.step.max(), part.loss.mean()


def _table(rows: Callable[[Subject], Rows], run: Subject) -> pd.DataFrame:
    return pd.DataFrame(list(rows(run)), columns=["metric", "at", "value"])


_ROWS: dict[str, Callable[[Subject], Rows]] = {
    "accuracy": _accuracy,
    "delta_n": _delta_n,
    "gnn_ablated": _gnn_ablated,
    "nonlinear": _nonlinear,
    "behaviour": _behaviour,
    "use": _use,
    "law": _law,
    "law_over_training": _law_over_training,
    "gates": _gates,
    "bottleneck": _bottleneck,
    "along_positions": _along_positions,
    "over_training": _over_training,
    "gates_over_training": _gates_over_training,
    "law_swap": _law_swap,
    "by_step": _by_step,
    "shifts": _shifts,
    "training_loss": _training_loss,
}
MEASURES: Measures = {name: partial(_table, rows) for name, rows in _ROWS.items()}
