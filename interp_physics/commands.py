"""What each command does with its arguments, and what it has to say. Torch is imported only once one runs."""

import argparse
import sys
import textwrap
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import interp_physics as ip
from interp_physics.errors import InputError

Output = tuple[dict[str, Any], str]
"""What a command found, for `--json` and for people."""
_PROBED = 8000


def _options(args: argparse.Namespace, *keys: str) -> dict[str, Any]:
    return {key: getattr(args, key) for key in keys}


def _check_one_source(args: argparse.Namespace) -> None:
    if args.data and args.world:
        raise InputError("Give --world or --data, not both.")


def _model(args: argparse.Namespace) -> tuple[Any, Any]:
    """The model, and those trajectories of --data that it did not train on, or else how many to draw."""
    if args.data is None:
        return ip.load(args.model, args.device, world=args.world), args.trajectories
    if args.model.startswith("hf:"):
        _check_one_source(args)
        data = _read(args)
        return ip.load(args.model, args.device, world=data.world), data
    model = ip.load(args.model, args.device, world=args.world)
    return model, ip.held_out(model, _read(args, model.world))


def _read(args: argparse.Namespace, world: Any = None) -> Any:
    """With the options that the arguments give, or else with those that the model's own data were read with."""
    keys = ("id", "time", "coordinates", "inputs", "angles", "jumps", "dt", "rate", "decimal", "day_first")
    given = _options(args, *keys) | {"steps": args.window}
    options = getattr(world, "reading_options", {}) | {key: value for key, value in given.items() if value is not None}
    # The notes hold all that the warning would say.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        data = ip.read_trajectories(args.data, **options)
    print(f"{args.data}:", *data.notes, file=sys.stderr)
    return data


def study(args: argparse.Namespace) -> Output:
    from interp_physics.report.study_sections import summary_table

    options = _options(args, "world", "seeds", "orbit", "steps", "trajectories", "workers", "device")
    made = ip.study(args.out, progress=True, **options)
    table = summary_table(made.summary, made.headings).to_string(index=False)
    spread = "seeds" if args.seeds > 1 else "trajectories"
    folders = "".join(f"{name}: {folders[0]}\n" for name, folders in made.checkpoints.items())
    text = f"{table}\n\nBrackets are 95% intervals over {spread}.\n\n{folders}\nOpen {made.page}"
    return {"summary": made.summary.to_dict("records"), "checkpoints": made.checkpoints, "report": made.page}, text


def train(args: argparse.Namespace) -> Output:
    from interp_physics.studies.held_out import training_part
    from interp_physics.training.recipe import usual, usual_world

    _check_one_source(args)
    source: Any
    if args.data:
        source = training_part(_read(args), Path(args.out).expanduser())
        world = source.world
    else:
        world = ip.world(args.world or usual_world(args.variant))
        source = world
    config = ip.variant(args.variant, context=world.steps if args.context is None else args.context)
    changes = {} if args.steps is None else {"steps": args.steps}
    recipe = ip.recipe(args.recipe or usual(args.variant, world), **changes)
    options = _options(args, "out", "device", "snapshots", "compile")
    options |= {"world": source, "recipe": recipe, "progress": True}
    if args.seeds is None:
        runs = [ip.train(config, seed=args.seed, **options)]
    else:
        runs = ip.train_seeds(config, seeds=range(args.seed, args.seed + args.seeds), **options)
    last: Any = sum(run.log.iloc[-1] for run in runs) / len(runs)
    found = {"checkpoint": args.out, "steps": recipe.steps, **last.drop("step").to_dict()}
    return found, f"Training loss {last.loss:.4g} after {recipe.steps:,} steps. Saved to {args.out}"


def probe(args: argparse.Namespace) -> Output:
    from interp_physics.report.page import interval_grid
    from interp_physics.studies.explain_budget import probing

    model, trajectories = _model(args)
    count, sites = probing(model, _PROBED)
    options = _options(args, "groups", "protocol", "seed")
    result = ip.delta_n(model, count if trajectories is None else trajectories, sites=args.sites or sites, **options)
    controls = {name: asdict(result.score(name)) for name in result.probes.best if name != "trained"}
    names = {"delta_n": "ΔN", **{group: group.capitalize() for group in result.groups}, "robust_delta_n": "robust ΔN"}
    table = interval_grid(result.table, "condition", "metric").filter(items=names)
    text = table.rename(columns=names).rename_axis(index=None, columns=None).to_string()
    found = {
        "model": args.model,
        "protocol": args.protocol,
        "groups": result.groups,
        **asdict(result.score()),
        **controls,
        "provenance": result.provenance,
    }
    footer = f"Protocol: {args.protocol}. Brackets are 95% intervals over trajectories."
    if sites and not args.sites:
        footer += (
            f"\nThis model is large, so only these sites were probed: {', '.join(sites)}. Give others with --sites."
        )
    if count < _PROBED and trajectories is None:
        footer += f"\nIt got {count:,} trajectories. For narrower intervals, give more with --trajectories."
    return found, "\n".join([text, "", footer, *model.remarks, *result.notes])


def _shown(value: object) -> str:
    if value is None:
        return "none"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def predict(args: argparse.Namespace) -> Output:
    model = ip.load(args.model, args.device, world=args.world)
    options = _options(args, "semi_major_axis", "length_unit", "from_row")
    result = ip.predict(model, args.file, **options)
    orbit = result.orbit
    found = {
        key: getattr(orbit, key)
        for key in ("name", "semi_major_axis_au", "eccentricity", "retrograde", "in_training_range")
    }
    found["steps"] = len(orbit.positions)
    found |= {key: getattr(result, key) for key in ("rollout_error", "next_step_error", "constant_velocity_error")}
    lines = [f"{key.replace('_', ' '):25}{_shown(value)}" for key, value in found.items()]
    scale = f"a semi-major axis of {orbit.scaled_semi_major_axis:.4g}"
    text = "\n".join([*lines, "", f"Errors are in model units, with {scale}.", *model.remarks, *orbit.notes])
    return {**found, "arcs": [asdict(arc) for arc in orbit.arcs], "notes": orbit.notes}, text


def explain(args: argparse.Namespace) -> Output:
    from interp_physics.report.explain_answers import opening
    from interp_physics.report.explain_page import named_sites, verdict_table
    from interp_physics.studies.explain import model_name

    options = _options(args, "out", "groups", "sites", "effort", "seed")
    model, trajectories = _model(args)
    found = ip.explain(model, trajectories, name=model_name(args.model), progress=True, **options)
    table = "\n".join([verdict_table(found.verdicts).to_string(index=False), *named_sites(found.verdicts)])
    text = f"{textwrap.fill(opening(found.verdicts, found.results), 100)}\n\n{table}\n\nOpen {found.page}"
    return {"verdicts": found.verdicts.to_dict("records"), "skipped": found.skipped, "report": found.page}, text


def drift(args: argparse.Namespace) -> Output:
    options = _options(args, "world", "out", "trajectories", "seed", "device")
    found = ip.drift(args.models, progress=True, **options)
    scores = found.tables["delta_n"].query("metric == 'delta_n'")
    table = scores.pivot(index="series", columns="context", values="value").rename_axis(index=None)
    text = f"ΔN\n{table.to_string(float_format='{:+.3f}'.format, na_rep='')}\n\nOpen {found.page}"
    return {"delta_n": scores.to_dict("records"), "report": found.page}, text


def sweep(args: argparse.Namespace) -> Output:
    from interp_physics.studies.slurm_options import from_words

    slurm = None if args.slurm is None else from_words(args.slurm)
    made = ip.sweep(args.file, args.out, workers=args.workers, device=args.device, slurm=slurm, progress=True)
    failed = {run.run: run.error for run in made.runs.itertuples() if run.error}
    counts = f"{len(made.runs)} runs: {made.skipped} finished already, {len(failed)} failed.\nTable: {made.file}"
    text = "\n".join([counts, *(f"{name}: {error}" for name, error in failed.items())])
    return {"runs": len(made.runs), "skipped": made.skipped, "failed": failed, "table": made.file}, text
