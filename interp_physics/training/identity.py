"""What makes two trainings the same run: model, starting weights, GNN, world, data, recipe and seed.

A folder belongs to one run, which may resume there or be read from there. All other work is refused.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from interp_physics import files
from interp_physics.errors import InputError
from interp_physics.models import checkpoint
from interp_physics.models.native.config import ModelConfig
from interp_physics.models.native.network import Network
from interp_physics.training.recipe import Recipe
from interp_physics.worlds import behaviour
from interp_physics.worlds.base import World

STATE = "resume.safetensors"
_FRESH = "fresh"
_SCALES = ("centre", "spread", "step")


@dataclass(frozen=True)
class Work:
    """What is asked of one model."""

    recipe: Recipe
    seed: int
    """Of the training set, the batches and their noise."""
    data: str | None
    """The fingerprint of the trajectories to train on, where they are given."""
    default_gnn: bool
    """Whether the GNN follows from the settings. Pre-training it again need not give the same last digits."""

    def described(self, own_seed: int) -> dict[str, Any]:
        """What a trained model keeps as its `recipe`."""
        described = self.recipe.model_dump(mode="json")
        if self.data:
            described["data"] = self.data
        if self.seed != own_seed:
            described["seed"] = self.seed
        return described


def _digest(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].detach().cpu().double().numpy().tobytes())
    return digest.hexdigest()


def _gnn(weights: Mapping[str, Tensor]) -> str:
    return _digest({name: weight for name, weight in weights.items() if name.startswith("gnn.")})


def _start(model: Network) -> str:
    """Fresh weights are known by their seed, since another machine may round them otherwise."""
    own = {name: weight for name, weight in model.state_dict().items() if not name.startswith("gnn.")}
    frozen = {f"frozen {name}": weight for name, weight in model.own_parameters() if not weight.requires_grad}
    fresh = model.untrained().state_dict()
    if not frozen and all(torch.equal(weight, fresh[name]) for name, weight in own.items()):
        return _FRESH
    return _digest(own | frozen)


def _completed(stored: dict[str, Any], asked: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A plan of format version 1, with what its folder tells of the starting weights and the GNN."""
    finished = (folder / checkpoint.CONFIG).exists()
    saved = folder / (checkpoint.WEIGHTS if finished else STATE)
    gnn = _gnn(checkpoint.read_tensors(saved)) if saved.exists() else asked["gnn"]
    # Its start is unknown. An unfinished run must be able to go on; a finished one can be had from `ip.load`.
    start = _FRESH if finished else asked["start"]
    return {**stored, "start": start, "gnn": gnn, "default_gnn": True}


def _with_stored_scales(model: Network, stored: dict[str, Any]) -> tuple[ModelConfig, World]:
    """Version 1 chose some scales by other rules, and a run goes on with those that it began with."""
    if stored["format_version"] > 1:
        return model.config, model.world
    config = model.config.replace(bottleneck_scale=stored["model"].get("bottleneck_scale"))
    if stored["world"]["name"] == model.world.name == "recorded":
        scales = {key: stored["world"][key] for key in _SCALES}
        # It also took a rounded clock's mean step for dt, which is now fitted.
        if abs(stored["world"]["dt"] / model.world.dt - 1) < 0.01:
            scales["dt"] = stored["world"]["dt"]
        return config, model.world.replace(**scales)
    return config, model.world


def _settings(plan: dict[str, Any]) -> tuple[Recipe, str | None, int]:
    recipe = dict(plan["recipe"])
    data = recipe.pop("data", None)
    seed = recipe.pop("seed", plan["seed"])
    return Recipe(**recipe), data, seed


def _same_world(world: World, stored: dict[str, Any]) -> bool:
    options = dict(stored["world"])
    # Version 1 stored a subclass under its parent's name, unless it had its own.
    classes = type(world).__mro__ if stored["format_version"] == 1 else (type(world),)
    names = [(kind.name, kind.is_built_in()) for kind in classes if issubclass(kind, World) and kind is not World]
    if (options.pop("name"), stored["built_in_world"]) not in names:
        return False
    return options.keys() <= type(world).model_fields.keys() and type(world)(**options) == world


def check_world(folder: Path, world: World) -> None:
    """Refuse a run's folder if the code of its world has changed since."""
    recorded = checkpoint.read_description(folder / checkpoint.PLAN)["behaviour"]
    if not (behaviour.same_law(world, recorded) and behaviour.same_samples(world, recorded)):
        raise InputError(
            f"The {world.name} world has changed since the run in {folder} began: its equation or its starts are not "
            "those that the run trained on. Nothing is overwritten. Choose a new folder, or undo the change."
        )


def claim(folder: Path, model: Network, work: Work) -> tuple[ModelConfig, World]:
    """Tie the folder to this run, or refuse. It leaves the model alone, and gives the config and world to go on with.

    Settings are compared once they are parsed, so a field that was added since stands at its default.
    """
    asked = checkpoint.describe(model) | {
        "recipe": work.described(model.seed),
        "start": _start(model),
        "gnn": _gnn(model.state_dict()),
        "default_gnn": work.default_gnn,
    }
    files.first_claim(folder, checkpoint.PLAN, json.dumps(asked, indent=2) + "\n")
    stored = checkpoint.read_description(folder / checkpoint.PLAN)
    if stored["format_version"] == 1:
        stored = _completed(stored, asked, folder)
    config, world = _with_stored_scales(model, stored)
    recipe, data, seed = _settings(stored)
    same = {
        "model": ModelConfig(**stored["model"]) == config,
        "world": _same_world(world, stored),
        "recipe": recipe == work.recipe,
        "data": data == work.data,
        "seed": (stored["seed"], seed) == (model.seed, work.seed),
        "starting weights": stored["start"] == asked["start"],
        "GNN": stored["gnn"] == asked["gnn"] or (stored["default_gnn"] and work.default_gnn),
    }
    if differences := [part for part, equal in same.items() if not equal]:
        raise InputError(
            f"{folder} holds a run with other settings (it differs in: {', '.join(differences)}; see its "
            f"{checkpoint.PLAN}), and nothing is overwritten. Repeat that run from its start to resume it, "
            "or choose a new folder."
        )
    check_world(folder, world)
    return config, world
