"""How to train: the published recipe, and a fast one."""

from typing import Any, Literal

from pydantic import Field

from interp_physics.errors import unknown
from interp_physics.settings import Settings


class Recipe(Settings):
    steps: int = Field(default=2000, ge=1, le=10_000_000)
    batch: int = Field(default=32, ge=1, le=65_536)
    """Trajectories in a step."""
    trajectories: int = Field(default=10_000, ge=1)
    """Size of the training set. Noise is drawn afresh at every step."""
    optimizer: Literal["muon", "adamw"] = "muon"
    """Muon takes the blocks' matrices, and leaves the other weights to AdamW."""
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

    def rate_at(self, step: int) -> float:
        """The learning rate at a step, as a multiple of `learning_rate`."""
        if step < self.warmup:
            return (step + 1) / self.warmup
        if self.schedule == "drop":
            return 1.0 if step < self.steps // 2 else 0.1
        return (self.steps - step) / (self.steps - self.warmup)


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
}


def recipe(name: str = "fast", **options: Any) -> Recipe:
    """A named recipe, with any of its fields changed."""
    if name not in RECIPES:
        raise unknown("recipe", name, RECIPES)
    return RECIPES[name].replace(**options)
