"""The command line. It parses arguments and prints; torch is imported only once a command runs."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import interp_physics as ip
from interp_physics.errors import InputError, RunFailed

Output = tuple[dict[str, Any], str]
"""What a command found, for `--json` and for people."""
_MODEL = "baseline, enrichment, cross-attention, bottleneck, or a checkpoint folder"


def _study(args: argparse.Namespace) -> Output:
    from interp_physics.report.study_page import summary_table

    options = {key: getattr(args, key) for key in ("seeds", "orbit", "steps", "trajectories", "workers", "device")}
    study = ip.study(args.out, progress=True, **options)
    table = summary_table(study.summary).to_string(index=False)
    spread = "seeds" if args.seeds > 1 else "trajectories"
    folders = "".join(f"{name}: {folders[0]}\n" for name, folders in study.checkpoints.items())
    text = f"{table}\n\nBrackets are 95% intervals over {spread}.\n\n{folders}\nOpen {study.page}"
    return {"summary": study.summary.to_dict("records"), "checkpoints": study.checkpoints, "report": study.page}, text


def _train(args: argparse.Namespace) -> Output:
    world = ip.world(args.world)
    config = ip.variant(args.variant, context=world.steps if args.context is None else args.context)
    recipe = ip.recipe(args.recipe, **({} if args.steps is None else {"steps": args.steps}))
    options = {key: getattr(args, key) for key in ("seed", "out", "device", "snapshots", "compile")}
    last = ip.train(config, world=world, recipe=recipe, progress=True, **options).log.iloc[-1]
    found = {"checkpoint": args.out, "steps": recipe.steps, **last.drop("step").to_dict()}
    return found, f"Training loss {last.loss:.5f} after {recipe.steps:,} steps. Saved to {args.out}"


def _probe(args: argparse.Namespace) -> Output:
    from interp_physics.report.page import interval_grid

    model = ip.load(args.model, args.device)
    orbits = model.world.sample(args.trajectories, args.seed)
    result = ip.delta_n(model, orbits, protocol=args.protocol, seed=args.seed)
    controls = {name: asdict(result.score(name)) for name in ("untrained", "input", "permuted")}
    names = {"delta_n": "ΔN", "newton": "Newton", "kepler": "Kepler", "robust_delta_n": "robust ΔN"}
    table = interval_grid(result.table, "condition", "metric")[list(names)]
    text = table.rename(columns=names).rename_axis(index=None, columns=None).to_string()
    found = {"model": args.model, "protocol": args.protocol, **asdict(result.score()), **controls}
    return found, f"{text}\n\nProtocol: {args.protocol}. Brackets are 95% intervals over trajectories."


def _predict(args: argparse.Namespace) -> Output:
    model = ip.load(args.model, args.device)
    result = ip.predict(model, args.file, semi_major_axis=args.semi_major_axis, length_unit=args.length_unit)
    orbit = result.orbit
    found = {
        key: getattr(orbit, key)
        for key in ("name", "semi_major_axis_au", "eccentricity", "retrograde", "in_training_range")
    }
    found["steps"] = len(orbit.positions)
    found |= {key: getattr(result, key) for key in ("rollout_error", "next_step_error", "constant_velocity_error")}
    shown = {
        key: f"{value:.6g}" if isinstance(value, float) else "none" if value is None else value
        for key, value in found.items()
    }
    lines = [f"{key.replace('_', ' '):25}{value}" for key, value in shown.items()]
    text = "\n".join(
        [*lines, "", f"Errors are in model units, with a semi-major axis of {args.semi_major_axis}.", *orbit.notes]
    )
    return {**found, "arcs": [asdict(arc) for arc in orbit.arcs], "notes": orbit.notes}, text


def _explain(args: argparse.Namespace) -> Output:
    from interp_physics.report.explain_page import verdict_table

    found = ip.explain(args.model, args.trajectories, out=args.out, seed=args.seed, device=args.device, progress=True)
    text = f"{verdict_table(found.verdicts).to_string(index=False)}\n\nOpen {found.page}"
    return {"verdicts": found.verdicts.to_dict("records"), "skipped": found.skipped, "report": found.page}, text


def _drift(args: argparse.Namespace) -> Output:
    options = {key: getattr(args, key) for key in ("out", "trajectories", "seed", "device")}
    found = ip.drift(args.models, progress=True, **options)
    scores = found.tables["delta_n"].query("metric == 'delta_n'")
    table = scores.pivot(index="series", columns="context", values="value").rename_axis(index=None)
    text = f"ΔN\n{table.to_string(float_format='{:+.3f}'.format, na_rep='')}\n\nOpen {found.page}"
    return {"delta_n": scores.to_dict("records"), "report": found.page}, text


def _sweep(args: argparse.Namespace) -> Output:
    sweep = ip.sweep(args.file, args.out, workers=args.workers, device=args.device, progress=True)
    failed = {run.run: run.error for run in sweep.runs.itertuples() if run.error}
    counts = f"{len(sweep.runs)} runs: {sweep.skipped} finished already, {len(failed)} failed.\nTable: {sweep.file}"
    text = "\n".join([counts, *(f"{name}: {error}" for name, error in failed.items())])
    return {"runs": len(sweep.runs), "skipped": sweep.skipped, "failed": failed, "table": sweep.file}, text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="interp-physics", description="Has a model learned a physical law?")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], Output], about: str, trajectories: int = 0) -> Callable[..., Any]:
        sub = commands.add_parser(run.__name__.lstrip("_"), help=about, description=about)
        sub.set_defaults(run=run)
        sub.add_argument("--device", default="cpu", help="cpu (the default), cuda, cuda:N or auto")
        sub.add_argument("--json", action="store_true", help="print one JSON object")
        if trajectories:
            about = "test trajectories (default: %(default)s)"
            sub.add_argument("--trajectories", type=int, default=trajectories, metavar="N", help=about)
        if run in (_train, _probe, _explain, _drift):
            sub.add_argument("--seed", type=int, default=0, metavar="N", help="(default: 0)")
        if run in (_study, _sweep):
            sub.add_argument("--workers", type=int, metavar="N", help="processes (default: one for each core)")
        return sub.add_argument

    add = command(_study, "train the four variants, analyse them and write a report", 4000)
    add("--out", default="runs/study", metavar="DIR", help="a new folder, or one to resume (default: %(default)s)")
    add("--seeds", type=int, default=1, metavar="N", help="(default: 1)")
    add("--orbit", metavar="FILE", help="a Horizons vector table or a CSV (default: Mars)")
    add("--steps", type=int, default=2000, metavar="N", help="training steps (default: %(default)s)")

    add = command(_train, "train one model; the same command resumes after a kill")
    add("variant", metavar="VARIANT", help="baseline, enrichment, narrow-enrichment, cross-attention or bottleneck")
    add("--out", required=True, metavar="DIR", help="a new folder for the checkpoint")
    add("--world", default="kepler", help="kepler (the default), kepler-random-start, kepler-kicks or kepler-mass")
    add("--context", type=int, metavar="N", help="(default: the whole trajectory)")
    add("--recipe", default="fast", help="fast (the default) or paper")
    add("--steps", type=int, metavar="N", help="(default: the recipe's)")
    add("--snapshots", type=int, nargs="+", default=(), metavar="STEP", help="also keep the model at these steps")
    add("--compile", action="store_true", help="compile the step, which pays in long runs; needs a C++ compiler")

    add = command(_probe, "ΔN with its interval and controls", 8000)
    add("model", metavar="MODEL", help=_MODEL)
    add("--protocol", default="held-out", choices=["held-out", "paper"], help="(default: %(default)s)")

    add = command(_predict, "run a model on a real orbit")
    add("model", metavar="MODEL", help=_MODEL)
    add("file", nargs="?", metavar="FILE", help="a Horizons vector table or a CSV (default: Mars)")
    add("--semi-major-axis", type=float, default=1.25, metavar="A", help="in model units (default: %(default)s)")
    add("--length-unit", choices=["au", "km", "m"], help="of a CSV that does not name its own")

    add = command(_explain, "every causal analysis of a model, on one page", 4000)
    add("model", metavar="MODEL", help=_MODEL)
    add("--out", metavar="DIR", help="a new folder (default: runs/explain-MODEL)")

    add = command(_drift, "figures and a page of drift with context length", 3000)
    add("models", nargs="*", metavar="MODEL", help="checkpoints of several contexts (default: the shipped ones)")
    add("--out", metavar="DIR", help="a new folder (default: runs/drift)")

    add = command(_sweep, "train and measure a grid of runs; the same command resumes after a kill")
    add("file", metavar="FILE.toml")
    add("--out", metavar="DIR", help="(default: runs/FILE)")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status is 2 for bad input, 1 for a run that failed, and 130 for an interruption."""
    args = _parser().parse_args(argv)
    try:
        found, text = args.run(args)
    except (InputError, OSError, RunFailed) as error:
        print(f"interp-physics: {error}", file=sys.stderr)
        return 1 if isinstance(error, RunFailed) else 2
    except KeyboardInterrupt:
        print("interp-physics: interrupted.", file=sys.stderr)
        return 130
    # JSON has no NaN, so an undefined number becomes null.
    plain = json.loads(json.dumps(found, default=str), parse_constant=lambda _: None)
    print(json.dumps(plain) if args.json else text)
    return 1 if found.get("failed") else 0
