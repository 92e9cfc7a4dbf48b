"""Training batches. Each is a function of the seed and the step alone, so runs resume exactly and pair up."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from interp_physics import seeds
from interp_physics.training.recipe import Recipe
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories

Batch = dict[str, Tensor]
"""`x`; `targets`, the clean next positions after every step or only the last; and `graph` and `weights` if any."""

_TOKENS_IN_A_BLOCK = 2**20
_STEPS_IN_A_BLOCK = 100
_QUIETEST = 0.01
"""The least noise in a noisy trajectory of mixed noise, as a share of the world's."""


def training_set(world: World, recipe: Recipe, seed: int, device: torch.device | str = "cpu") -> Tensor:
    """The states that a run trains on. No small seed given to `world.sample` draws them."""
    sources = recipe.sources(world)
    labels = [("training set", number) if number else ("training set",) for number in range(len(sources))]
    count = -(-recipe.trajectories // len(sources))
    parts = [
        source.sample(count, seeds.derive(seed, *label), device=device).state.float()
        for source, label in zip(sources, labels, strict=True)
    ]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


class Batches:
    """For some seeds at once, and made on the device. A GPU makes a block of steps in one go."""

    def __init__(
        self, world: World, window: int, recipe: Recipe, device: torch.device, data: Trajectories | None = None
    ) -> None:
        self.window = window
        self.recipe = recipe
        self.device = device
        self.world = world
        given = None
        if data is not None:
            # Only the data's own world can read their states.
            self.world = data.world.replace(noise=world.noise, graph_noise=world.graph_noise)
            given = data.state.to(device, torch.float32)
        self._sample = cache(lambda seed: training_set(world, recipe, seed, device) if given is None else given)
        self.last_only = recipe.short_context_loss == "last" and window < world.steps - 1
        self.size = recipe.batch if self.last_only else recipe.batch * (world.steps - 1) // window
        fitting = max(1, _TOKENS_IN_A_BLOCK // (self.size * window))
        self.block = 1 if device.type == "cpu" else min(_STEPS_IN_A_BLOCK, fitting)
        self._blocks: dict[tuple[int, ...], tuple[int, Batch]] = {}

    def states(self, seed: int) -> Tensor:
        return self._sample(0 if self.recipe.shared_data else seed)

    def _draw(self, seed: int, number: int) -> Batch:
        states = self.states(seed)
        device = self.device
        rng = seeds.generator(seed, "batch", number, device=device)
        shape = (self.block * self.size, 1)
        rows = torch.randint(len(states), shape, generator=rng, device=device)
        start = torch.randint(states.shape[1] - self.window, shape, generator=rng, device=device)
        windows = self.world.trajectories(states[rows, start + torch.arange(self.window + 1, device=device)])
        batch = {"targets": self.world.positions(windows.observations)[:, -1 if self.last_only else 1 :]}
        seen = replace(windows, state=windows.state[:, :-1], observations=windows.observations[:, :-1])
        noise = None
        if self.recipe.clean_share is not None:
            loudness, chance = torch.rand((2, *shape, 1), generator=rng, device=device)
            level = _QUIETEST**loudness * (chance >= self.recipe.clean_share)
            batch["weights"] = _QUIETEST / (level[..., 0] + _QUIETEST)
            noise = level * self.world.noise
        if self.world.noise or self.world.graph_noise is not None:
            seen = seen.noisy(seeds.derive(seed, number), noise, device)
        batch["x"] = seen.observations
        graph = seen.graph
        if graph is not None:
            batch["graph"] = graph
        return {name: part.unflatten(0, (self.block, -1)) for name, part in batch.items()}

    def at(self, step: int, run_seeds: Sequence[int]) -> Batch:
        """Each tensor is [seed, trajectory, ...]."""
        key = tuple(run_seeds)
        number, index = divmod(step, self.block)
        if key not in self._blocks or self._blocks[key][0] != number:
            drawn = [self._draw(seed, number) for seed in key]
            self._blocks[key] = number, {name: torch.stack([one[name] for one in drawn], 1) for name in drawn[0]}
        return {name: part[index] for name, part in self._blocks[key][1].items()}
