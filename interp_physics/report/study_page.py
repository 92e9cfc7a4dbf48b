"""The page of a study of injections, drawn from its tables alone."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from interp_physics.plotting import words
from interp_physics.report import study_answers as answers
from interp_physics.report import study_figures as figures
from interp_physics.report.page import Section, Tables, interval_grid, with_interval, write_page
from interp_physics.report.study_figures import SiteWords
from interp_physics.report.study_sections import brackets, probe_section, summary_section
from interp_physics.report.wording import named
from interp_physics.worlds.base import World

HEADINGS = {
    "noisy_mse": "squared error",
    "rollout_error": "rollout error",
    "delta_n": "ΔN",
    "untrained_delta_n": "ΔN untrained",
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


def _answer(question: str, answer_and_ground: tuple[str, str]) -> Section:
    answer, ground = answer_and_ground
    return Section(question, ground, meaning=answer)


def _laws(question: str, tables: Tables, order: int = 2) -> Section:
    instead = tables["law"].groupby("variant", sort=False).instead.agg(lambda ways: "; ".join(ways.dropna().unique()))
    columns = {
        "verdict": answers.law_verdicts(tables["law"]),
        "error after a kick": with_interval(tables["law_error"].set_index("variant")),
        "instead, it": instead,
    }
    text = (
        f"A probe shows what can be decoded, and not what is used. {answers.kick_test(order)} A law brings it near 0."
    )
    return Section(question, text, pd.DataFrame(columns).reset_index(), meaning=answers.laws(tables["law"]))


def _comparisons(tables: Tables) -> list[Section]:
    why = interval_grid(tables["why"], "metric", "variant").loc[list(_WHY)].rename(_WHY).rename_axis("").reset_index()
    return [
        Section(
            "Each injection against the baseline",
            "Each difference is taken within a seed, on the same trajectories. Reliance is the loss added by giving "
            "the GNN another trajectory, as a multiple of the loss. Benefit is the share by which the loss is below "
            "the baseline's.",
            why,
            meaning=answers.benefits(tables["why"]),
        ),
        summary_section(
            tables["summary"],
            HEADINGS,
            "The squared error is that of the next step, with the world's noise. Read ΔN beside that of the untrained "
            "model.",
        ),
    ]


def _delta_n(tables: Tables, remark: str = "") -> Section:
    return Section(
        "ΔN beside its controls",
        "The controls are the same architecture untrained, the raw input window, and targets permuted "
        f"between trajectories. {remark}",
        figures=figures.delta_n(tables["delta_n"]),
        meaning=answers.delta_n(tables["delta_n"]),
    )


def write_study_page(
    folder: Path, tables: Tables, sites: SiteWords, orbit_name: str, orbit_notes: Sequence[str]
) -> None:
    real = tables["real_orbit_errors"].groupby("variant", sort=False).mean().drop(columns="seed")
    floor = tables["floor"].iloc[0]
    sections = [
        _answer("Does cross-attention gain anything?", answers.cross_attention(tables["why"])),
        _answer("Why does enrichment shift ΔN?", answers.enrichment(tables["why"])),
        _laws("Does any of them follow Newton's law?", tables),
        *_comparisons(tables),
        Section(
            "Loss against the floor",
            "All variants see the same noisy batches. The floor is the least loss that any predictor can have, with "
            "its 95% interval. A model below it would be seeing the future.",
            figures=[figures.losses(tables["losses"], floor)],
            meaning=answers.floor(tables["summary"], floor),
        ),
        Section(
            "Rollouts",
            "In a rollout, a model gets the first half of a clean orbit and generates the second. These are the first "
            "two test orbits, for seed 0. The star is the sun.",
            figures=[figure for _, rows in tables["rollouts"].groupby("orbit") for figure in figures.paths(rows)],
            meaning=answers.summary(tables["summary"], "rollout_error", "rollout error"),
        ),
        probe_section(tables["probes"], sites),
        _delta_n(tables, "A few huge forces dominate ΔN, so robust ΔN probes log |F| and its direction instead."),
        Section(
            f"A real orbit: {orbit_name}",
            "Errors are mean distances in model units, in which the semi-major axis is 1.25.",
            real.reset_index().rename(columns=words),
            figures.paths(tables["real_orbit"]),
            orbit_notes,
            meaning=answers.real_orbit(real),
        ),
    ]
    lead = (
        "A transformer learns to predict orbits, alone (the baseline) and with a graph network (GNN) that knows the "
        "force. The GNN's output is added to each token (enrichment), attended to by each layer (cross-attention), or "
        "joined to a last layer that must give an acceleration (bottleneck). ΔN is how well a linear probe reads the "
        f"force out of a model (Newton), minus how well one reads the ellipse (Kepler). {brackets(tables)}"
    )
    write_page(folder, "Newton or Kepler?", lead, sections, tables)


def write_own_study_page(folder: Path, tables: Tables, sites: SiteWords, world: World, groups: Sequence[str]) -> None:
    """For a user's world. `groups` are the two that ΔN contrasts."""
    sections = [
        _answer("Does cross-attention gain anything?", answers.cross_attention(tables["why"])),
        _answer("Does enrichment shift ΔN, and why?", answers.enrichment(tables["why"], world.law_concept)),
        _laws("Does any of them follow the world's law?", tables, world.law_order),
        *_comparisons(tables),
        Section(
            "Loss in training",
            "All variants see the same batches.",
            figures=[figures.losses(tables["losses"])],
            meaning=answers.training(tables["losses"]),
        ),
        Section(
            "Rollouts",
            "In a rollout, a model gets the first half of a trajectory and generates the second. This is the first "
            "test trajectory, for seed 0.",
            figures=figures.rollouts(tables["rollouts"]),
            meaning=answers.summary(tables["summary"], "rollout_error", "rollout error"),
        ),
        probe_section(tables["probes"], sites),
        _delta_n(tables),
    ]
    first, second = (named(world.group(name)) for name in groups)
    sentences = [
        f"A transformer predicts the {world.name} world, alone (the baseline) and with a graph network (GNN) injected "
        f"in three ways. The GNN was first trained to give the {world.law_concept}.",
        f"ΔN is how well a linear probe reads {first} out of a model, minus how well one reads {second}.",
        brackets(tables),
    ]
    if world.graph_parameters:
        told = named(world.graph_parameters)
        sentences.insert(1, f"It is told {told}, which the baseline must infer, so a benefit may come from that alone.")
    write_page(folder, f"Injections in the {world.name} world", " ".join(sentences), sections, tables)
