"""Worlds by name."""

import inspect
from collections.abc import Iterator
from typing import Any

from interp_physics.errors import InputError, unknown
from interp_physics.worlds import recorded  # noqa: F401 (a stored model may name its class)
from interp_physics.worlds.balls.world import BallsWorld
from interp_physics.worlds.base import World
from interp_physics.worlds.ode.fields import FieldWorld, ThreeBodies
from interp_physics.worlds.orbits.kepler import KeplerWorld

WORLDS: dict[str, World] = {
    "kepler": KeplerWorld(),
    "kepler-random-start": KeplerWorld(random_phase=True, random_direction=True),
    "kepler-kicks": KeplerWorld(kicks=8),
    "kepler-mass": KeplerWorld(sun_mass=(0.5, 2.0), mass_changes=4),
    "kepler-jolts": KeplerWorld(kicks=1, mass_changes=6),
    "kepler-close": KeplerWorld(eccentricity=(0.5, 0.8), semi_major_axis=(0.5, 1.2), kicks=1, mass_changes=2),
    "kepler-wide": KeplerWorld(
        semi_major_axis=(0.7, 5.0), sun_mass=(0.5, 2.0), random_phase=True, random_direction=True, mass_changes=4
    ),
    "power-law": FieldWorld(exponent=-1.5),
    "spring": FieldWorld(exponent=1.0, closest=0.0),
    "uniform-field": FieldWorld(uniform_field=(0.05, 0.0)),
    "two-suns": FieldWorld(suns=((-0.25, 0.0), (0.25, 0.0))),
    "three-bodies": ThreeBodies(),
    "balls": BallsWorld(),
    "balls-varied": BallsWorld(triangles=3, speed=(5, 25), gravity=(0, 10), elasticity=(0.5, 1), mass=(1, 5)),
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


def _kinds(base: Any) -> Iterator[type[World]]:
    for kind in base.__subclasses__():
        yield from [kind] if "name" in vars(kind) and not inspect.isabstract(kind) else []
        yield from _kinds(kind)


def stored_world(name: str = "kepler", **options: Any) -> World:
    """A checkpoint's world. It holds no code, so a user's class must be defined already; the latest one counts."""
    kinds = [kind for kind in _kinds(World) if kind.name == name]
    if len({kind.__module__.startswith("interp_physics.") for kind in kinds}) > 1:
        raise InputError(f"{kinds[-1].__name__} has the name of a built-in world, {name!r}. Give it another.")
    if not kinds:
        raise InputError(f"This model's world is {name!r}. Define or import the class of that name before loading it.")
    return kinds[-1](**options)
