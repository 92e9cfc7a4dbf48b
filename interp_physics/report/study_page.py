"""The page of a study, drawn from its tables alone."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from interp_physics import plotting
from interp_physics.analysis.decode.scoring import sites_and_controls
from interp_physics.report import study_answers
from interp_physics.report.page import Section, interval_grid, listed, with_interval, write_page
from interp_physics.worlds.base import World

Tables = Mapping[str, pd.DataFrame]
_MOST_COORDINATES = 3
_HEADINGS = {
    "noisy_mse": "noisy MSE",
    "rollout_error": "rollout error",
    "delta_n": "ΔN",
    "untrained_delta_n": "ΔN untrained",
    "distance": "distance",
    "ratio": "over constant velocity's",
}
_WHY = {
    "gate": "widest gate",
    "reliance": "reliance",
    "reliance_control": "reliance, control",
    "benefit": "benefit",
    "shift": "shift in ΔN",
    "untrained_shift": "shift in ΔN, before training",
    "ablated_shift": "shift in ΔN, GNN ablated",
}


def summary_table(summary: pd.DataFrame) -> pd.DataFrame:
    """A row of text for each variant."""
    shown = ["distance", "ratio"] if "ratio" in set(summary.metric) else list(_HEADINGS)[:4]
    return interval_grid(summary, "variant", "metric")[shown].rename(columns=_HEADINGS).reset_index()


def _law_table(tables: Tables) -> pd.DataFrame:
    instead = tables["law"].groupby("variant", sort=False).instead.agg(lambda ways: "; ".join(ways.dropna().unique()))
    columns = {
        "verdict": study_answers.law_verdicts(tables["law"]),
        "error after a kick": with_interval(tables["law_error"].set_index("variant")),
        "instead, it": instead,
    }
    return pd.DataFrame(columns).reset_index()


def _losses(tables: Tables) -> Figure:
    canvas, (ax,) = plotting.figure(size=(8, 4.4))
    losses = tables["losses"].groupby(["variant", "step"], sort=False).loss
    floor = tables["floor"].iloc[0] if "floor" in tables else None
    if floor is not None:
        ax.axhspan(floor.low, floor.high, color="0.75", label="Bayes floor")
    curves = losses.agg(loss="mean", low="min", high="max").reset_index()
    plotting.lines(curves, "step", "loss", "variant", ax=ax, yscale="log", ylabel="noisy MSE in training")
    if floor is not None:
        ax.set_ylim(floor.low / 1.3, max(0.03, 2 * curves.groupby("variant").loss.min().max()))
    return canvas


def _paths(table: pd.DataFrame, by: list[str]) -> Figure:
    groups, columns = table[table.seed == 0].groupby(by, sort=False), table.variant.nunique()
    canvas, axes = plotting.figure(columns, len(groups) // columns, size=(3.2, 3.2))
    for ax, (key, rows) in zip(axes, groups, strict=True):
        plotting.paths(rows, ax=ax, title=key[-1], legend=False)
    canvas.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return canvas


def probe_maps(probes: pd.DataFrame) -> Figure:
    means = sites_and_controls(probes).groupby(["variant", "site", "target"], sort=False).r2.mean().reset_index()
    canvas, axes = plotting.figure(2, 2, size=(7.2, 5))
    for variant, part in means.groupby("variant", sort=False):
        plotting.heatmap(part, "site", "target", "r2", ax=axes.pop(0), title=variant, limits=(0, 1))
    for spare in axes:
        spare.remove()
    return canvas


def _rollouts(table: pd.DataFrame) -> Figure:
    shown = table[(table.seed == 0) & table.coordinate.isin(table.coordinate.unique()[:_MOST_COORDINATES])]
    first = shown.variant.iloc[0]
    shown = shown[(shown.path != "true") | (shown.variant == first)]
    shown = shown.assign(series=shown.variant.where(shown.path != "true", "true"))
    # The true path goes last, so that a variant has one colour in every figure.
    groups = shown.sort_values("path", kind="stable").groupby("coordinate", sort=False)
    canvas, axes = plotting.figure(len(groups), size=(5.2, 3.8))
    for ax, (name, rows) in zip(axes, groups, strict=True):
        plotting.lines(rows, "step", hue="series", ax=ax, ylabel=name)
    return canvas


def _delta_n(scores: pd.DataFrame) -> Figure:
    scores = scores[scores.condition != "trained − untrained"]
    panels = [
        ("held-out", "delta_n", "Held-out"),
        ("paper", "delta_n", "The paper's protocol (in-sample)"),
        ("held-out", "robust_delta_n", "Held-out, robust"),
    ]
    panels = [panel for panel in panels if panel[1] in set(scores.metric)]
    canvas, axes = plotting.figure(len(panels), size=(4.6, 3.6))
    for ax, (protocol, metric, title) in zip(axes, panels, strict=True):
        rows = scores[(scores.protocol == protocol) & (scores.metric == metric)]
        plotting.dots(rows, "variant", hue="condition", ax=ax, title=title, axis="ΔN")
    return canvas


def _brackets(tables: Tables) -> str:
    seeds = tables["losses"].seed.nunique()
    spread = f"{seeds} seeds" if seeds > 1 else "test trajectories, for one seed"
    return f"Brackets hold a 95% interval over {spread}."


def _comparisons(tables: Tables) -> list[Section]:
    why = interval_grid(tables["why"], "metric", "variant").loc[list(_WHY)].rename(_WHY).rename_axis("").reset_index()
    return [
        Section(
            "Each injection against the baseline",
            "Each difference is taken within a seed, on the same trajectories. Reliance is the loss added by "
            "resampling the GNN, as a multiple of the loss; benefit is the share by which the loss is below the "
            "baseline's.",
            why,
        ),
        Section(
            "Summary",
            "Read ΔN beside that of the untrained model. "
            "To see what a model uses, and where, run interp-physics explain on its folder.",
            summary_table(tables["summary"]),
        ),
    ]


def _probes(tables: Tables, remark: str = "") -> list[Section]:
    return [
        Section(
            "What each site holds",
            "Held-out R² of a linear probe at the last step. The bottom rows are the controls at their best site.",
            figure=probe_maps(tables["probes"]),
        ),
        Section(
            "ΔN beside its controls",
            "The controls are the same architecture untrained, the raw input window, and targets permuted "
            f"between trajectories. {remark}",
            figure=_delta_n(tables["delta_n"]),
        ),
    ]


def write_study_page(folder: Path, tables: Tables, orbit_name: str, orbit_notes: Sequence[str]) -> None:
    real = tables["real_orbit_errors"].groupby("variant", sort=False).mean().drop(columns="seed").reset_index()
    why = tables["why"]
    sections = [
        Section("Why does cross-attention gain nothing?", study_answers.cross_attention(why)),
        Section("Why does enrichment shift ΔN?", study_answers.enrichment(why)),
        Section("Does any of them follow Newton's law?", study_answers.laws(tables["law"]), _law_table(tables)),
        *_comparisons(tables),
        Section(
            "Loss against the floor",
            "All variants see the same noisy batches. The floor is the loss of the exact Bayes predictor, with "
            "its 95% interval: a model below it would be leaking the future.",
            figure=_losses(tables),
        ),
        Section(
            "Rollouts",
            "Each model of seed 0 gets the first half of a clean orbit and generates the second. These are the "
            "first two test orbits.",
            figure=_paths(tables["rollouts"].sort_values("orbit", kind="stable"), ["orbit", "variant"]),
        ),
        *_probes(tables, "Force is heavy-tailed, so robust ΔN probes log |F| and its direction instead."),
        Section(
            f"A real orbit: {orbit_name}",
            "Errors are mean distances in model units, in which the semi-major axis is 1.25.",
            real.rename(columns=lambda name: name.replace("_", " ")),
            _paths(tables["real_orbit"], ["variant"]),
            orbit_notes,
        ),
    ]
    lead = (
        "A transformer predicts orbits, alone (the baseline) and with a graph network (GNN) that knows the force "
        "injected in three ways. ΔN is how well a linear probe reads the force out of it (Newton), minus how well "
        f"one reads the ellipse (Kepler). {_brackets(tables)}"
    )
    write_page(folder, "Newton or Kepler?", lead, sections, tables)


def write_own_study_page(folder: Path, tables: Tables, world: World, groups: Sequence[str]) -> None:
    """For a user's world. `groups` are the two that ΔN contrasts."""
    why = tables["why"]
    laws = study_answers.laws(tables["law"], world.law_order)
    sections = [
        Section("Does cross-attention gain anything?", study_answers.cross_attention(why)),
        Section("Does enrichment shift ΔN, and why?", study_answers.enrichment(why, world.law_concept)),
        Section("Does any of them follow the world's law?", laws, _law_table(tables)),
        *_comparisons(tables),
        Section("Loss in training", "All variants see the same batches.", figure=_losses(tables)),
        Section(
            "Rollouts",
            "Each model of seed 0 gets the first half of the first test trajectory and generates the second.",
            figure=_rollouts(tables["rollouts"]),
        ),
        *_probes(tables),
    ]
    first, second = (listed(world.group(name)) for name in groups)
    sentences = [
        f"A transformer predicts the {world.name} world, alone (the baseline) and with a graph network (GNN) injected "
        f"in three ways. The GNN was first trained to give the {world.law_concept}.",
        f"ΔN is how well a linear probe reads {first} out of a model, minus how well one reads {second}.",
        _brackets(tables),
    ]
    if world.graph_parameters:
        told = listed(world.graph_parameters)
        sentences.insert(1, f"It is told {told}, which the baseline must infer, so a benefit may come from that alone.")
    write_page(folder, f"Injections in the {world.name} world", " ".join(sentences), sections, tables)
