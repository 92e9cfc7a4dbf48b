"""Counterfactual twins of trajectories."""

from dataclasses import dataclass

from interp_physics.errors import InputError, unknown
from interp_physics.worlds.trajectories import Trajectories

FOLLOWED = 10
"""The steps for which twins are followed after they part, where there are that many."""


@dataclass(frozen=True)
class Twins:
    """Trajectories, and counterfactuals of them that differ in one respect at `step`."""

    original: Trajectories
    twin: Trajectories
    step: int


def parting_step(steps: int) -> int:
    """Where twins part by default: step 60, or 3/5 of the way along trajectories too short to follow them from there.

    They first differ one step later, and that step must have a successor to predict.
    """
    if steps > 61 + FOLLOWED:
        return 60
    return max(0, min(steps * 3 // 5, steps - 3))


def twins(trajectories: Trajectories, kind: str = "kick", *, step: int | None = None, seed: int = 0) -> Twins:
    """Make a counterfactual twin of every trajectory, by default at the `parting_step`. Both are free of noise.

    >>> import interp_physics as ip
    >>> pair = ip.twins(ip.world("kepler").sample(4), "kick", step=60)
    >>> bool((pair.twin.observations == pair.original.observations)[:, :61].all())
    True
    """
    world = trajectories.world
    if step is None:
        step = parting_step(trajectories.steps)
    world.require("twins")
    if not trajectories.evenly_spaced:
        raise InputError("Twins need evenly spaced steps, and these were picked unevenly.")
    if kind not in world.twin_kinds:
        raise unknown("kind of twin", kind, world.twin_kinds)
    if not 0 <= step < trajectories.steps - 1:
        raise InputError(f"Twins cannot part at step {step} of trajectories with {trajectories.steps} steps.")
    states = world.twin_states(trajectories.state.cpu(), kind, step, seed)
    original, twin = (world.trajectories(state, trajectories.observations.dtype) for state in states)
    return Twins(original, twin, step)
