"""Real orbits: read a table with `read_orbit`, then put it in a model's units with `to_model_units`."""

from interp_physics.data.ephemerides.arcs import Arc
from interp_physics.data.ephemerides.ephemeris import Ephemeris
from interp_physics.data.ephemerides.read import read_orbit
from interp_physics.data.ephemerides.rescale import RealOrbit, to_model_units

__all__ = ["Arc", "Ephemeris", "RealOrbit", "read_orbit", "to_model_units"]
