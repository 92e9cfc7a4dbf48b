"""The former name of `Model`."""

from interp_physics.models.model import Model as HookedModel

__all__ = ["HookedModel"]
