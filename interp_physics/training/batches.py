"""Training batches. Each is a function of the seed and the step alone, so runs resume exactly and pair up."""

from dataclasses import dataclass

import torch
from torch import Tensor

from interp_physics import seeds
from interp_physics.training.recipe import Recipe
from interp_physics.worlds.base import Trajectories, World


@dataclass(frozen=True)
class Batch:
    x: Tensor
    graph: Tensor | None
    targets: Tensor
    """Clean next positions: after every step, or only after the last."""


def training_set(world: World, count: int, seed: int) -> Trajectories:
    """What a run trains on. No small seed given to `world.sample` draws these trajectories."""
    return world.sample(count, seeds.derive(seed, "training set"))


class Batches:
    def __init__(self, world: World, window: int, recipe: Recipe, seed: int, device: torch.device) -> None:
        self.data = training_set(world, recipe.trajectories, seed).to(device)
        self.window, self.seed, self.device = window, seed, device
        self.last_only = recipe.short_context_loss == "last" and window < world.steps - 1
        self.size = recipe.batch if self.last_only else recipe.batch * (world.steps - 1) // window

    def __getitem__(self, step: int) -> Batch:
        data, rng = self.data, seeds.generator(self.seed, "batch", step, device=self.device)
        rows = torch.randint(len(data), (self.size, 1), generator=rng, device=self.device)
        start = torch.randint(data.steps - self.window, (self.size, 1), generator=rng, device=self.device)
        steps = start + torch.arange(self.window + 1, device=self.device)
        windows = data.world.trajectories(data.state[rows, steps])
        seen = windows[:, :-1].noisy(seeds.derive(self.seed, step))
        return Batch(seen.observations, seen.graph, windows.positions[:, -1 if self.last_only else 1 :])
