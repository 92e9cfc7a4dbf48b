"""How to train: the published recipe, a fast one, and those of the shipped models."""

import math
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from interp_physics.errors import InputError, unknown
from interp_physics.settings import Settings
from interp_physics.worlds import registry
from interp_physics.worlds.base import World


class Recipe(Settings):
    steps: int = Field(default=2000, ge=1, le=10_000_000)
    batch: int = Field(default=32, ge=1, le=65_536)
    """Trajectories in a step."""
    trajectories: int = Field(default=10_000, ge=1)
    """Size of the training set. Noise is drawn afresh at every step."""
    optimizer: Literal["muon", "soap", "adamw"] = "muon"
    """Muon takes the blocks' matrices, and SOAP all matrices. Both leave the other weights to AdamW."""
    learning_rate: float = Field(default=1e-2, gt=0)
    betas: tuple[float, float] = (0.9, 0.98)
    gate_rate: float = Field(default=1.0, ge=0)
    """The gates' learning rate, as a multiple of the rest's."""
    schedule: Literal["linear", "drop"] = "linear"
    """Decay linearly to zero, or drop to a tenth halfway."""
    warmup: int = Field(default=50, ge=0)
    bf16: bool = True
    """Multiply in bf16 where the hardware can."""
    short_context_loss: Literal["every", "last"] = "every"
    """Short contexts train on random windows: at every token, with as many tokens in a step as the full
    context has; or, as published, at the last token of `batch` windows."""
    loss: Literal["mse", "distance", "root"] = "mse"
    """Squared error per coordinate, the mean Euclidean distance over the bodies, or the root of that distance, which
    cares least for what cannot be foreseen, such as a kick."""
    mix: tuple[str, ...] = ()
    """Named worlds to draw the training set from, in equal parts, in place of the model's own."""
    training_kicks: int | None = Field(default=None, ge=0, le=100)
    """If set, the training trajectories have this many kicks in 100 steps, whatever their world's own `kicks`."""
    clean_share: float | None = Field(default=None, ge=0, le=1)
    """If set, this share of the trajectories has no noise. The rest have from a hundredth of the world's noise to
    all of it, log-uniformly, and their errors count for less in proportion."""
    shared_data: bool = False
    """Every seed trains on seed 0's training set, with batches and noise of its own."""

    def rates(self) -> Tensor:
        """The learning rate at each step."""
        step = torch.arange(self.steps, dtype=torch.float64)
        left = (self.steps - step) / max(1, self.steps - self.warmup)
        later = left if self.schedule == "linear" else 0.1 ** (step >= self.steps // 2).double()
        return self.learning_rate * torch.where(step < self.warmup, (step + 1) / self.warmup, later)

    def sources(self, world: World) -> list[World]:
        """The worlds that the training set comes from."""
        mixed = [registry.world(name, steps=world.steps, dt=world.dt) for name in self.mix]
        for name, source in zip(self.mix, mixed, strict=True):
            if not isinstance(world, type(source)) or source.d_observation != world.d_observation:
                raise InputError(f"This recipe trains on {name!r}, which does not suit a model of {world.name}.")
        sources = mixed or [world]
        if self.training_kicks is None:
            return sources
        kicks = math.ceil(self.training_kicks * world.steps / 100)
        return [source.with_kicks(kicks) for source in sources]


_PRECISE = Recipe(
    steps=4000,
    batch=16,
    trajectories=30_000,
    optimizer="soap",
    learning_rate=3e-2,
    betas=(0.9, 0.95),
    bf16=False,
    loss="root",
)
RECIPES = {
    "fast": Recipe(),
    "paper": Recipe(
        steps=20_001,
        batch=128,
        optimizer="adamw",
        learning_rate=1e-3,
        betas=(0.9, 0.999),
        schedule="drop",
        warmup=0,
        bf16=False,
        short_context_loss="last",
    ),
    "balls": Recipe(steps=4000, batch=64, loss="distance", shared_data=True),
    "balls-best": Recipe(steps=20_000, batch=256, trajectories=200_000, learning_rate=4e-3, loss="distance"),
    "kepler-best": Recipe(steps=25_000, batch=128, trajectories=400_000, learning_rate=3e-3),
    "tokenised": Recipe(steps=12_000, trajectories=100_000, learning_rate=6e-3),
    "newtonian": Recipe(
        steps=60_000,
        batch=32,
        trajectories=100_000,
        learning_rate=3e-3,
        bf16=False,
        loss="distance",
        mix=("kepler-jolts", "kepler-jolts", "kepler-close", "kepler-close", "kepler-wide"),
        clean_share=0.75,
    ),
    "precise": _PRECISE,
    "kicked": _PRECISE.replace(training_kicks=16),
    "self-taught": _PRECISE.replace(
        training_kicks=16, mix=("kepler", "kepler-eccentric", "kepler-eccentric", "kepler-random-start")
    ),
    "any-law": _PRECISE.replace(training_kicks=15),
}


_HOMES = {"self-taught": "kepler-clean", "any-law": "any-law"}


def usual_world(variant: str) -> str:
    return _HOMES.get(variant, "kepler")


def usual(variant: str, world: World) -> str:
    """The recipe that has the variant's name or a built-in world's, or else the fast one.

    A variant that finds laws trains with kicks in any world that has them.
    """
    if variant in _HOMES and type(world) is not type(registry.world(_HOMES[variant])):
        return "kicked" if world.can("kicks") else "precise"
    if variant in RECIPES:
        return variant
    if world.is_built_in() and world.name in RECIPES:
        return world.name
    return "fast"


def recipe(name: str = "fast", **options: Any) -> Recipe:
    """A named recipe, with any of its fields changed."""
    if name not in RECIPES:
        raise unknown("recipe", name, RECIPES)
    return RECIPES[name].replace(**options)
