"""Which steps and sites an analysis looks at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from interp_physics.analysis.core.names import listed
from interp_physics.errors import InputError, Unsupported
from interp_physics.models.model import Model
from interp_physics.worlds import sampling
from interp_physics.worlds.origins import FEWEST_GROUPS
from interp_physics.worlds.trajectories import Trajectories

Positions = Literal["last", "all"] | int | Sequence[int]
"""Steps of the trajectory, whatever the model's context. −1 and "last" are the last step with a successor."""
Sites = str | Sequence[str] | None


@dataclass(frozen=True)
class Window:
    """The model reads the steps from `start` to the last of `steps`."""

    start: int
    steps: tuple[int, ...]

    @property
    def stop(self) -> int:
        return self.steps[-1] + 1

    @property
    def positions(self) -> list[int]:
        """Where the steps lie in the model's input."""
        return [step - self.start for step in self.steps]


def is_all(positions: Positions) -> bool:
    """An array of steps cannot simply be compared with a word."""
    return isinstance(positions, str) and positions == "all"


def check_subjects(model: Model, trajectories: Trajectories) -> None:
    if not isinstance(model, Model) or not isinstance(trajectories, Trajectories):
        raise InputError(
            "An analysis takes a model (`ip.load(...)`) and trajectories (`ip.world(...).sample(...)`), "
            f"got {type(model).__name__} and {type(trajectories).__name__}."
        )
    if not trajectories.evenly_spaced:
        raise InputError(
            "These trajectories' steps were picked unevenly, so they have no dt. Use `positions=` instead."
        )
    trajectories.world.check_readable_by(model.world)


def _scored_steps(model: Model, inputs: int) -> list[int]:
    """The steps of the last window whose forecasts were trained, and come from one pass."""
    start = max(0, inputs - model.window)
    first = inputs - model.window + model.first_trained_position
    return [start + position for position in model.forecast_positions(inputs - start) if start + position >= first]


def window_at(model: Model, trajectories: Trajectories, positions: Positions) -> Window:
    """Check that the model suits the trajectories, and find the window of steps that holds `positions`."""
    check_subjects(model, trajectories)
    inputs = trajectories.steps - 1
    if isinstance(positions, str):
        if positions not in ("last", "all"):
            raise InputError(f"Positions must be 'last', 'all', a step or a list of steps, got {positions!r}.")
        scored = _scored_steps(model, inputs) if positions == "all" else []
        positions = scored or -1
    given: list[Any] = np.ravel(positions).tolist()
    if not given or not all(type(step) is int and -inputs <= step < inputs for step in given):
        raise InputError(f"Positions must be steps from 0 to {inputs - 1} of these trajectories, got {positions}.")
    steps = tuple(sorted({step % inputs for step in given}))
    if steps[-1] - steps[0] >= model.window:
        raise InputError(f"Steps {steps[0]} to {steps[-1]} do not fit in one window of {model.window} steps.")
    return Window(max(0, steps[-1] + 1 - model.window), steps)


def one_step(model: Model, trajectories: Trajectories, positions: Positions, analysis: str) -> Window:
    window = window_at(model, trajectories, positions)
    if len(window.steps) > 1:
        raise InputError(f"{analysis} takes one step of each trajectory, got {len(window.steps)}.")
    return window


def require(trajectories: Trajectories, count: int, analysis: str) -> None:
    if (distinct := sampling.distinct(trajectories)) < count:
        copies = " and copies of those" if distinct < len(trajectories) else ""
        raise Unsupported(f"Too few trajectories: {analysis} needs at least {count}, got {distinct}{copies}.")
    if trajectories.windows is None:
        return
    fewest = min(count, FEWEST_GROUPS)
    if (separate := len(sampling.one_of_each_family(trajectories, 0))) < fewest:
        raise Unsupported(
            f"Too few trajectories: {analysis} needs at least {fewest} separate recordings or stretches of time, and "
            f"these {len(trajectories)} windows make {separate}. Record more, or cut shorter windows with `steps=`."
        )


def ready(trajectories: Trajectories, count: int, analysis: str, seed: int) -> Trajectories:
    """At least `count` trajectories in random order, so that no noise or pairing depends on how they came."""
    require(trajectories, count, analysis)
    return sampling.shuffled(trajectories, seed)


def site_groups(model: Model, sites: str | Sequence[str]) -> dict[str, list[str]]:
    """Each site alone, except that "gnn" stands for all of the GNN's output at once."""
    groups = {}
    for name in listed(sites):
        if name == "gnn":
            model.require("GNN branch", "Site 'gnn'")
            groups[name] = model.gnn_sites
        else:
            groups[name] = model.site_names(name)
    if not groups:
        raise InputError("No site was picked.")
    return groups


def refuse_scores(model: Model, sites: Sequence[str]) -> None:
    for site in sites:
        if model.sites[site].role == "scores":
            raise InputError(f"{site} holds −∞ where attention is masked. Use the attention pattern instead.")


def sites_in(groups: Mapping[str, list[str]]) -> list[str]:
    return list(dict.fromkeys(site for group in groups.values() for site in group))
