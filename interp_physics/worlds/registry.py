"""Worlds by name."""

from typing import Any

from interp_physics.errors import unknown
from interp_physics.worlds.base import World
from interp_physics.worlds.kepler import KeplerWorld

WORLDS: dict[str, World] = {
    "kepler": KeplerWorld(),
    "kepler-random-start": KeplerWorld(random_phase=True, random_direction=True),
    "kepler-kicks": KeplerWorld(kicks=8),
    "kepler-mass": KeplerWorld(sun_mass=(0.5, 2.0), mass_changes=4),
}


def world(name: str = "kepler", **options: Any) -> World:
    """A named world, with any of its options changed.

    >>> import interp_physics as ip
    >>> ip.world("kepler", random_phase=True).sample(8, seed=0).observations.shape
    torch.Size([8, 100, 2])
    """
    if name not in WORLDS:
        raise unknown("world", name, WORLDS)
    return WORLDS[name].replace(**options)
