"""The command line. It parses arguments, prints, and sets the exit status."""

import argparse
import io
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

from interp_physics import housekeeping
from interp_physics.commands import Output, drift, explain, predict, probe, study, sweep, train
from interp_physics.errors import InputError, RunFailed

_MODEL = "a checkpoint folder, hf:NAME, or a shipped model such as baseline, enrichment, newtonian or balls-best"
_VARIANT = "baseline, enrichment, cross-attention, bottleneck, newtonian, rnn, lstm, image, ..."
_WORLD = "kepler (the default), kepler-mass, two-suns, spring, three-bodies, balls, ..., or FILE.py:CLASS"
_OWN_WORLD = "a built-in world or FILE.py:CLASS: needed for hf:NAME and for a model of your own world"
_STUDIED = "kepler (the default) or FILE.py:CLASS to compare injections; another built-in world for architectures"
_COLUMNS = {
    "id": "what tells recordings apart",
    "coordinates": "what to predict (default: x, y, z)",
    "inputs": "what else the model sees",
    "angles": "those that wrap around, to be unwrapped",
    "jumps": "those whose jumps of a whole turn are real",
}


def _add_data_options(sub: argparse.ArgumentParser, steps_is_taken: bool) -> None:
    add = sub.add_argument_group("your own recordings").add_argument
    add("--data", metavar="FILE", help="a text table, an .npz or an .npy")
    add("--time", metavar="COLUMN", help="the clock")
    for name, about in _COLUMNS.items():
        add(f"--{name}", nargs="+", metavar="COLUMN", help=about)
    add("--dt", type=float, help="the time step to thin to; with no clock and no --rate, the time between rows")
    add("--rate", type=float, help="frames, rows or ticks of the clock in one unit of time")
    window = ["--window"] if steps_is_taken else ["--window", "--steps"]
    add(*window, type=int, metavar="N", help="steps in a window")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, for numbers like 1,234")
    add("--day-first", action=argparse.BooleanOptionalAction, help="for dates like 01/02/2024")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="interp-physics", description="Has a model learned a physical law?")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], Output], about: str, trajectories: int = 0) -> Callable[..., Any]:
        sub = commands.add_parser(run.__name__, help=about, description=about)
        sub.set_defaults(run=run)
        sub.add_argument("--device", default="cpu", help="cpu (the default), cuda, cuda:N or auto")
        sub.add_argument("--json", action="store_true", help="print one JSON object")
        if trajectories:
            about = "test trajectories (default: %(default)s)"
            sub.add_argument("--trajectories", type=int, default=trajectories, metavar="N", help=about)
        if run in (train, probe, explain, drift):
            sub.add_argument("--seed", type=int, default=0, metavar="N", help="(default: 0)")
        if run in (study, sweep):
            sub.add_argument("--workers", type=int, metavar="N", help="(default: one for each core; 8 on a GPU)")
        if run in (train, probe, explain):
            _add_data_options(sub, steps_is_taken=run is train)
        if run in (probe, explain, predict, drift):
            sub.add_argument("--world", help=_OWN_WORLD)
        if run in (probe, explain):
            sub.add_argument("--sites", nargs="+", metavar="SITE", help="where to look (default: the model's choice)")
            sub.add_argument("--groups", nargs=2, metavar="NAME", help="two groups or quantities for ΔN to contrast")
        return sub.add_argument

    add = command(study, "train the variants, analyse them and write a report", 4000)
    add("--world", default="kepler", help=_STUDIED)
    add("--out", default="runs/study", metavar="DIR", help="a new folder, or one to resume (default: %(default)s)")
    add("--seeds", type=int, default=1, metavar="N", help="(default: 1)")
    add("--orbit", metavar="FILE", help="a Horizons vector table or a CSV (default: Mars)")
    add("--steps", type=int, metavar="N", help="training steps (default: the recipe's)")

    add = command(train, "train one model; the same command resumes after a kill")
    add("variant", metavar="VARIANT", help=_VARIANT)
    add("--out", required=True, metavar="DIR", help="a new folder for the checkpoint")
    add("--world", help=_WORLD)
    add("--seeds", type=int, metavar="N", help="train N seeds side by side, into DIR/seed-0 and on")
    add("--context", type=int, metavar="N", help="(default: the whole trajectory)")
    add("--recipe", help="fast, paper, ... (default: the variant's or the world's own, or else fast)")
    add("--steps", type=int, metavar="N", help="(default: the recipe's)")
    add("--snapshots", type=int, nargs="+", default=(), metavar="STEP", help="also keep the model at these steps")
    add("--compile", action="store_true", help="compile the step, which pays in long runs; needs a C++ compiler")

    add = command(probe, "ΔN with its interval and controls")
    add("--trajectories", type=int, metavar="N", help="test trajectories (default: 8000, or fewer for a large model)")
    add("model", metavar="MODEL", help=_MODEL)
    add("--protocol", default="held-out", choices=["held-out", "paper"], help="(default: %(default)s)")

    add = command(predict, "run a model on a real orbit")
    add("model", metavar="MODEL", help=_MODEL)
    add("file", nargs="?", metavar="FILE", help="a Horizons vector table or a CSV (default: Mars)")
    add("--semi-major-axis", type=float, metavar="A", help="in model units (default: 1.25, if the model saw that)")
    add("--length-unit", choices=["au", "km", "m"], help="of a CSV that does not name its own")
    add("--from-row", type=int, metavar="N", help="use the table's own rows from this one on, with no interpolation")

    add = command(explain, "every analysis of a model, on one page")
    add("--trajectories", type=int, metavar="N", help="test trajectories (default: 4000); a large model gets fewer")
    add("--effort", type=float, default=1.0, metavar="X", help="for a large model, X times the usual work; inf for all")
    add("model", metavar="MODEL", help=_MODEL)
    add("--out", metavar="DIR", help="a new folder (default: runs/explain-MODEL)")

    add = command(drift, "figures and a page of drift with context length", 3000)
    add("models", nargs="*", metavar="MODEL", help="checkpoints of several contexts (default: the shipped ones)")
    add("--out", metavar="DIR", help="a new folder (default: runs/drift)")

    add = command(sweep, "train and measure a grid of runs; the same command resumes after a kill")
    add("file", metavar="FILE.toml")
    add("--out", metavar="DIR", help="(default: runs/FILE)")
    add("--slurm", nargs="*", metavar="KEY=VALUE", help="send the runs to Slurm, as in: partition=gpu time=120")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status is 2 for bad input, 1 for a run that failed, and 130 for an interruption."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As standard error does already: a pipe on Windows, for one, has no Δ.
        sys.stdout.reconfigure(errors="backslashreplace")
    args = _parser().parse_args(argv)
    housekeeping.keep_freed_memory()
    housekeeping.collect_garbage_seldom()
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
