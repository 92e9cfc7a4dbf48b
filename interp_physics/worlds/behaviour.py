"""Whether a user's world is still the one that a model trained in, judged by what it does and not by its source."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from interp_physics.worlds.base import World

_TRAJECTORIES = 8
_STATES_EACH = 4
_EARLY_STEPS = 12
"""Only these are compared, since chaos would magnify another machine's rounding in later ones."""
_LAW_TOLERANCE = 1e-6
_SAMPLE_TOLERANCE = 1e-4


def _states(world: World) -> Tensor:
    return world.simulate(_TRAJECTORIES, 0, torch.device("cpu"))


def _early(world: World, states: Tensor) -> Tensor:
    return world.observe(states[:, : _EARLY_STEPS : _STATES_EACH - 1]).flatten(0, 1)


def _agree(found: Tensor, stored: Any, tolerance: float) -> bool:
    """Each column within a share of its own size, whatever its units."""
    expected = torch.as_tensor(stored, dtype=torch.float64)
    if found.shape != expected.shape:
        return False
    size = expected.nan_to_num(0, 0, 0).abs().amax(0).clamp_min(1e-300)
    return torch.allclose(found / size, expected / size, rtol=0, atol=tolerance, equal_nan=True)


def _has_law(world: World) -> bool:
    return world.can("accelerations") or world.law_order == 1


def record(world: World) -> dict[str, Any]:
    """What its law gives at some states, and the start of a sample. A built-in world is known by its options alone."""
    if world.is_built_in() or not world.can("simulate"):
        return {}
    states = _states(world)
    found: dict[str, Any] = {}
    if _has_law(world):
        steps = torch.linspace(0, states.shape[1] - 1, _STATES_EACH).long()
        points = states[:, steps].flatten(0, 1).double()
        found |= {"states": points.tolist(), "accelerations": world.law_at(points).tolist()}
    sample = {"sample": _early(world, states).tolist()}
    # A world that ignores its seed would never match its own record.
    if same_samples(world, sample):
        found |= sample
    return found


def same_samples(world: World, recorded: Mapping[str, Any]) -> bool:
    if "sample" not in recorded:
        return True
    return _agree(_early(world, _states(world)), recorded["sample"], _SAMPLE_TOLERANCE)


def same_law(world: World, recorded: Mapping[str, Any]) -> bool:
    """A world with an equation of motion may start its trajectories otherwise, and still have the same law."""
    if "accelerations" not in recorded:
        return same_samples(world, recorded)
    points = torch.tensor(recorded["states"], dtype=torch.float64)
    if not _has_law(world) or points.shape[-1] != _states(world).shape[-1]:
        return False
    return _agree(world.law_at(points), recorded["accelerations"], _LAW_TOLERANCE)
