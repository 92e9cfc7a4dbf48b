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
_MODEL = "a checkpoint folder, or a shipped model such as baseline, enrichment, newtonian or balls-best"
_VARIANT = "baseline, enrichment, cross-attention, bottleneck, newtonian, rnn, lstm, image, ..."
_WORLD = "kepler (the default), kepler-mass, two-suns, spring, three-bodies, balls, balls-varied, ..."


def _parts(data: Any) -> tuple[Any, Any]:
    """The trajectories to train on, and the fifth that is kept out."""
    return data[[row for row in range(len(data)) if row % 5 < 4]], data[4::5]


def _test_set(model: Any, args: argparse.Namespace) -> Any:
    """Fresh trajectories, or a file's. Of the file that the model trained on, only those that were kept out."""
    if args.data is None:
        return model.world.sample(args.trajectories, args.seed)
    columns = {key: getattr(model.world, key) for key in ("coordinates", "inputs") if hasattr(model.world, key)}
    data = ip.read_trajectories(args.data, **columns)
    seen, unseen = _parts(data)
    return unseen if (model.recipe or {}).get("data") == seen.fingerprint() else data


def _study(args: argparse.Namespace) -> Output:
    from interp_physics.report.study_page import summary_table

    options = {
        key: getattr(args, key) for key in ("world", "seeds", "orbit", "steps", "trajectories", "workers", "device")
    }
    study = ip.study(args.out, progress=True, **options)
    table = summary_table(study.summary).to_string(index=False)
    spread = "seeds" if args.seeds > 1 else "trajectories"
    folders = "".join(f"{name}: {folders[0]}\n" for name, folders in study.checkpoints.items())
    text = f"{table}\n\nBrackets are 95% intervals over {spread}.\n\n{folders}\nOpen {study.page}"
    return {"summary": study.summary.to_dict("records"), "checkpoints": study.checkpoints, "report": study.page}, text


def _train(args: argparse.Namespace) -> Output:
    from interp_physics.training.recipe import usual

    if args.data and args.world:
        raise InputError("Give --world or --data, not both.")
    data = args.data and _parts(ip.read_trajectories(args.data, coordinates=args.coordinates, inputs=args.inputs))[0]
    world = data.world if data else ip.world(args.world or "kepler")
    config = ip.variant(args.variant, context=world.steps if args.context is None else args.context)
    changes = {} if args.steps is None else {"steps": args.steps}
    recipe = ip.recipe(args.recipe or usual(args.variant, world), **changes)
    options = {key: getattr(args, key) for key in ("out", "device", "snapshots", "compile")}
    options |= {"world": data or world, "recipe": recipe, "progress": True}
    if args.seeds is None:
        runs = [ip.train(config, seed=args.seed, **options)]
    else:
        runs = ip.train_seeds(config, seeds=range(args.seed, args.seed + args.seeds), **options)
    last: Any = sum(run.log.iloc[-1] for run in runs) / len(runs)
    found = {"checkpoint": args.out, "steps": recipe.steps, **last.drop("step").to_dict()}
    return found, f"Training loss {last.loss:.5f} after {recipe.steps:,} steps. Saved to {args.out}"


def _probe(args: argparse.Namespace) -> Output:
    from interp_physics.report.page import interval_grid

    model = ip.load(args.model, args.device)
    result = ip.delta_n(model, _test_set(model, args), groups=args.groups, protocol=args.protocol, seed=args.seed)
    controls = {name: asdict(result.score(name)) for name in ("untrained", "input", "permuted")}
    names = {"delta_n": "ΔN", **{group: group.capitalize() for group in result.groups}, "robust_delta_n": "robust ΔN"}
    table = interval_grid(result.table, "condition", "metric").filter(items=names)
    text = table.rename(columns=names).rename_axis(index=None, columns=None).to_string()
    found = {
        "model": args.model,
        "protocol": args.protocol,
        "groups": result.groups,
        **asdict(result.score()),
        **controls,
    }
    found["provenance"] = result.provenance
    return found, f"{text}\n\nProtocol: {args.protocol}. Brackets are 95% intervals over trajectories."


def _predict(args: argparse.Namespace) -> Output:
    model = ip.load(args.model, args.device)
    options = {key: getattr(args, key) for key in ("semi_major_axis", "length_unit", "from_row")}
    result = ip.predict(model, args.file, **options)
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
    scale = f"a semi-major axis of {args.semi_major_axis}" if args.from_row is None else "a row to each step"
    text = "\n".join([*lines, "", f"Errors are in model units, with {scale}.", *orbit.notes])
    return {**found, "arcs": [asdict(arc) for arc in orbit.arcs], "notes": orbit.notes}, text


def _explain(args: argparse.Namespace) -> Output:
    from interp_physics.report.explain_page import verdict_table

    options = {key: getattr(args, key) for key in ("out", "groups", "seed", "device")}
    trajectories = _test_set(ip.load(args.model), args) if args.data else args.trajectories
    found = ip.explain(args.model, trajectories, progress=True, **options)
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
    slurm = None
    if args.slurm is not None:
        pairs = (option.partition("=") for option in args.slurm)
        slurm = {key.replace("-", "_"): int(value) if value.isdigit() else value for key, _, value in pairs}
    sweep = ip.sweep(args.file, args.out, workers=args.workers, device=args.device, slurm=slurm, progress=True)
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
            sub.add_argument("--workers", type=int, metavar="N", help="(default: one for each core; 8 on a GPU)")
        if run in (_train, _probe, _explain):
            sub.add_argument("--data", metavar="FILE", help="your own trajectories, as a tidy CSV or an .npz")
        if run in (_probe, _explain):
            sub.add_argument("--groups", nargs=2, metavar="NAME", help="two groups or quantities for ΔN to contrast")
        return sub.add_argument

    add = command(_study, "train the variants, analyse them and write a report", 4000)
    add("--world", default="kepler", help="kepler (the default) compares injections; any other, architectures")
    add("--out", default="runs/study", metavar="DIR", help="a new folder, or one to resume (default: %(default)s)")
    add("--seeds", type=int, default=1, metavar="N", help="(default: 1)")
    add("--orbit", metavar="FILE", help="a Horizons vector table or a CSV (default: Mars)")
    add("--steps", type=int, metavar="N", help="training steps (default: the recipe's)")

    add = command(_train, "train one model; the same command resumes after a kill")
    add("variant", metavar="VARIANT", help=_VARIANT)
    add("--out", required=True, metavar="DIR", help="a new folder for the checkpoint")
    add("--world", help=_WORLD)
    add("--coordinates", nargs="+", metavar="COLUMN", help="of --data: what to predict (default: x, y, z)")
    add("--inputs", nargs="+", default=(), metavar="COLUMN", help="of --data: what else the model sees")
    add("--seeds", type=int, metavar="N", help="train N seeds side by side, into DIR/seed-0 and on")
    add("--context", type=int, metavar="N", help="(default: the whole trajectory)")
    add("--recipe", help="fast, paper, ... (default: the variant's or the world's own, or else fast)")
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
    add("--from-row", type=int, metavar="N", help="use the table's own rows from this one on, with no interpolation")

    add = command(_explain, "every causal analysis of a model, on one page", 4000)
    add("model", metavar="MODEL", help=_MODEL)
    add("--out", metavar="DIR", help="a new folder (default: runs/explain-MODEL)")

    add = command(_drift, "figures and a page of drift with context length", 3000)
    add("models", nargs="*", metavar="MODEL", help="checkpoints of several contexts (default: the shipped ones)")
    add("--out", metavar="DIR", help="a new folder (default: runs/drift)")

    add = command(_sweep, "train and measure a grid of runs; the same command resumes after a kill")
    add("file", metavar="FILE.toml")
    add("--out", metavar="DIR", help="(default: runs/FILE)")
    add("--slurm", nargs="*", metavar="KEY=VALUE", help="send the runs to Slurm, as in: partition=gpu time=120")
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
