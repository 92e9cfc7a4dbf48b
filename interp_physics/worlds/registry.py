"""Worlds by name: the built-in ones, and any whose class the user has defined."""

from collections.abc import Mapping
from typing import Any

from interp_physics.errors import InputError, unknown
from interp_physics.worlds import recorded  # noqa: F401 (a stored model may name its class)
from interp_physics.worlds.balls.world import BallsWorld
from interp_physics.worlds.base import KINDS, World
from interp_physics.worlds.ode.any_law import AnyLaw
from interp_physics.worlds.ode.fields import FieldWorld
from interp_physics.worlds.ode.three_bodies import ThreeBodies
from interp_physics.worlds.orbits.kepler import KeplerWorld

WORLDS: dict[str, World] = {
    "kepler": KeplerWorld(),
    "kepler-clean": KeplerWorld(noise=0),
    "kepler-eccentric": KeplerWorld(eccentricity=(0.5, 0.8), semi_major_axis=(0.5, 1.2)),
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
    "any-law": AnyLaw(),
    "three-bodies": ThreeBodies(),
    "balls": BallsWorld(),
    "balls-varied": BallsWorld(triangles=3, speed=(5, 25), gravity=(0, 10), elasticity=(0.5, 1), mass=(1, 5)),
}
"""Named choices of options for the built-in classes."""


def world(name: str = "kepler", **options: Any) -> World:
    """A named world, with any of its options changed. No file is read, so the name may come from a checkpoint."""
    if name in WORLDS:
        return WORLDS[name].replace(**options)
    if (name, False) in KINDS:
        return KINDS[name, False](**options)
    own_names = [own for own, built_in in KINDS if not built_in]
    raise unknown("world", name, [*WORLDS, *own_names])


def stored_world(described: Mapping[str, Any], built_in: bool) -> World:
    """A checkpoint's world. A checkpoint holds no code, so a user's class must be defined already."""
    options = dict(described)
    name = str(options.pop("name", "kepler"))
    if (name, built_in) not in KINDS:
        raise InputError(
            f"This model's world is {name!r}, and a checkpoint holds no code. Define or import the class of that name "
            'before loading it, or name its file: --world FILE.py:CLASS, or in Python world="FILE.py:CLASS".'
        )
    return KINDS[name, built_in](**options)
