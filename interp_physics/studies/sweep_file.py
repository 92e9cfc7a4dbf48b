"""A sweep file: settings at the top, and `[[grid]]` tables whose lists are multiplied out into runs."""

import itertools
import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from interp_physics.errors import InputError, unknown
from interp_physics.models.native.config import GraphConfig, ModelConfig, variant
from interp_physics.settings import Settings
from interp_physics.studies.run_names import run_name
from interp_physics.training.recipe import Recipe, recipe, usual, usual_world
from interp_physics.worlds.base import World
from interp_physics.worlds.registry import world

MAX_RUNS = 10_000
_NAMED = {"label": "", "variant": "baseline", "world": "kepler", "recipe": "fast", "seed": 0}


class SweepOptions(Settings):
    """Keys that say what to do with a run, and leave its weights as they are."""

    measures: tuple[str, ...] = ("accuracy", "delta_n")
    test_trajectories: int = Field(default=4000, ge=200, le=1_000_000)
    compile: bool = False


@dataclass(frozen=True)
class RunPlan:
    settings: Mapping[str, Any]
    """As the file gives them; they become the table's columns."""
    config: ModelConfig
    world: World
    recipe: Recipe
    snapshots: tuple[int, ...]
    options: SweepOptions

    @property
    def seed(self) -> int:
        return int(self.settings["seed"])

    @property
    def name(self) -> str:
        """The run's folder. Equal runs share it, whichever file asks for them."""
        return run_name(self.config, self.world, self.recipe, self.snapshots, self.seed)


def plan_run(given: Mapping[str, Any]) -> RunPlan:
    settings = {**_NAMED, **given}
    for key, default in _NAMED.items():
        if type(settings[key]) is not type(default):
            raise InputError(f"Key {key!r} needs a value like {default!r}, got {settings[key]!r}.")
    settings["world"] = given.get("world", usual_world(settings["variant"]))
    settings["recipe"] = given.get("recipe", usual(settings["variant"], world(settings["world"])))
    snapshots = settings.pop("snapshots", [])
    if not isinstance(snapshots, list) or not all(type(step) is int for step in snapshots):
        raise InputError(f"Key 'snapshots' needs a list of steps, got {snapshots!r}.")
    world_fields = type(world(settings["world"])).model_fields
    fields = {
        "world": {"trajectory_steps" if key == "steps" else key: key for key in world_fields},
        "gnn": {f"gnn_{key}": key for key in GraphConfig.model_fields},
        "model": {key: key for key in ModelConfig.model_fields if key != "gnn"},
        "recipe": {key: key for key in Recipe.model_fields},
        "options": {key: key for key in SweepOptions.model_fields},
    }
    known = [*_NAMED, "snapshots", *itertools.chain(*fields.values())]
    for key in settings.keys() - known:
        raise unknown("key", key, known)
    values = {
        owner: {field: settings[key] for key, field in keys.items() if key in settings}
        for owner, keys in fields.items()
    }
    config, place = variant(settings["variant"], **values["model"]), world(settings["world"], **values["world"])
    plan = RunPlan(
        {key: value for key, value in settings.items() if key not in fields["options"]},
        config.replace(gnn=config.gnn.replace(**values["gnn"]) if config.uses_gnn else GraphConfig()).suited_to(place),
        place,
        recipe(settings["recipe"], **values["recipe"]),
        tuple(sorted(snapshots)),
        SweepOptions(**values["options"]),
    )
    plan.config.window_in(place)
    plan.recipe.sources(place)
    if not all(0 <= step <= plan.recipe.steps for step in snapshots):
        raise InputError(f"Key 'snapshots' needs steps from 0 to {plan.recipe.steps}, got {snapshots}.")
    return plan


def _depth(value: Any) -> int:
    return 1 + _depth(value[0] if value else None) if isinstance(value, list) else 0


def _depths(worlds: Any) -> dict[str, int]:
    """How deeply one value of each key nests lists. A list beyond that is an axis of the grid."""
    names = worlds if isinstance(worlds, list) else [worlds]
    kinds: list[type[Settings]] = [type(world(name)) for name in names if isinstance(name, str)]
    depths = {"snapshots": 1, "measures": 1}
    kinds.append(Recipe)
    for kind in kinds:
        depths |= {key: str(field.annotation).count("tuple[") for key, field in kind.model_fields.items()}
    return depths


def _expand(grid: Mapping[str, Any]) -> list[dict[str, Any]]:
    depths = _depths(grid.get("world", usual_world(str(grid.get("variant")))))
    axes = {key: value if _depth(value) > depths.get(key, 0) else [value] for key, value in grid.items()}
    for key in (key for key, axis in axes.items() if not axis):
        raise InputError(f"Key {key!r} has an empty list, which leaves no runs.")
    if (count := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"A grid of {count:,} runs is past the limit of {MAX_RUNS:,}.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def read_sweep(path: Path, overrides: Mapping[str, Any]) -> list[RunPlan]:
    """Every run is checked before any starts."""
    try:
        top = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        grids = top.pop("grid", [{}])
        grids = grids if isinstance(grids, list) else [grids]
        if not all(isinstance(grid, dict) for grid in grids):
            raise InputError("'grid' must be a table: write [[grid]] above its keys.")
        if not top and not any(grids):
            raise InputError("The file has no settings.")
        runs = [run for grid in grids for run in _expand({**top, **grid, **overrides})]
        return [plan_run(run) for run in {repr(sorted(run.items())): run for run in runs}.values()]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None
