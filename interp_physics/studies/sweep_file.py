"""A sweep file: settings at the top, and `[[grid]]` tables whose lists are multiplied out into runs."""

import itertools
import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from interp_physics.errors import InputError, Unsupported, unknown
from interp_physics.models.native.config import GraphConfig, ModelConfig, variant
from interp_physics.settings import Settings
from interp_physics.studies.run_names import run_name
from interp_physics.training.recipe import Recipe, recipe, usual, usual_world
from interp_physics.worlds.base import World
from interp_physics.worlds.user_files import world_beside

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


def plan_run(given: Mapping[str, Any], world: World | None = None) -> RunPlan:
    """`world` is the one that the key of that name stands for, before other keys change its options."""
    settings = {**_NAMED, **given}
    for key, default in _NAMED.items():
        if type(settings[key]) is not type(default):
            raise InputError(f"Key {key!r} needs a value like {default!r}, got {settings[key]!r}.")
    settings["world"] = given.get("world", usual_world(settings["variant"]))
    world = world or world_beside(Path(), settings["world"])
    settings["recipe"] = given.get("recipe", usual(settings["variant"], world))
    snapshots = settings.pop("snapshots", [])
    if not isinstance(snapshots, list) or not all(type(step) is int for step in snapshots):
        raise InputError(f"Key 'snapshots' needs a list of steps, got {snapshots!r}.")
    world_fields = type(world).model_fields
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
    config = variant(settings["variant"], **values["model"])
    place = world.replace(**values["world"])
    if config.uses_gnn and not place.can("graph"):
        raise Unsupported(f"The {place.name} world has no graph, so its models take no GNN.")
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
    if not isinstance(value, list):
        return 0
    return 1 + _depth(value[0]) if value else 1


def _worlds(grids: list[dict[str, Any]], folder: Path) -> dict[str, World]:
    """By the name that the file gives it. Runs are stored under a world's own name, so no two classes may share one."""
    worlds: dict[str, World] = {}
    for name in itertools.chain(*map(_world_names, grids)):
        world = world_beside(folder, name)
        worlds[name] = world
        for other_name, other in worlds.items():
            if other.name == world.name and type(other) is not type(world):
                raise InputError(
                    f"{other_name} and {name} are both named {world.name!r}. Give one a `name` of its own."
                )
    return worlds


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _world_names(grid: Mapping[str, Any]) -> list[str]:
    """Those that it names, or else its variants' own."""
    if "world" not in grid:
        return [usual_world(str(name)) for name in _listed(grid.get("variant", _NAMED["variant"]))]
    names = _listed(grid["world"])
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"Key 'world' needs a value like 'kepler' or 'file.py:Class', got {grid['world']!r}.")
    return names


def _depths(worlds: list[World]) -> dict[str, int]:
    """How deeply one value of each key nests lists. A list beyond that is an axis of the grid."""
    kinds: list[type[Settings]] = [*map(type, worlds), Recipe]
    depths = {"snapshots": 1, "measures": 1}
    for kind in kinds:
        depths |= {key: str(field.annotation).count("tuple[") for key, field in kind.model_fields.items()}
    return depths


def _expand(grid: Mapping[str, Any], worlds: Mapping[str, World]) -> list[dict[str, Any]]:
    depths = _depths([worlds[name] for name in _world_names(grid)])
    axes = {key: value if _depth(value) > depths.get(key, 0) else [value] for key, value in grid.items()}
    for key, axis in axes.items():
        if not axis:
            raise InputError(f"Key {key!r} has an empty list, which leaves no runs.")
    count = math.prod(map(len, axes.values()))
    if count > MAX_RUNS:
        raise InputError(f"A grid of {count:,} runs is past the limit of {MAX_RUNS:,}.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def read_sweep(path: Path, overrides: Mapping[str, Any]) -> list[RunPlan]:
    """Every run is checked before any starts. A world's file is found from the sweep file's own folder."""
    try:
        top = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        grids = top.pop("grid", [{}])
        grids = grids if isinstance(grids, list) else [grids]
        if not all(isinstance(grid, dict) for grid in grids):
            raise InputError("'grid' must be a table: write [[grid]] above its keys.")
        if not top and not any(grids):
            raise InputError("The file has no settings.")
        grids = [{**top, **grid, **overrides} for grid in grids]
        worlds = _worlds(grids, Path() if "world" in overrides else path.parent)
        runs = {repr(sorted(run.items())): run for grid in grids for run in _expand(grid, worlds)}
        return [plan_run(run, worlds[_world_names(run)[0]]) for run in runs.values()]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None
