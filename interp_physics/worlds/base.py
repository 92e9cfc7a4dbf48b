"""A world: a core, and the capabilities that it declares. Analyses know nothing else about it."""

from typing import Any

from interp_physics.errors import unknown
from interp_physics.worlds.capabilities import (
    CAPABILITIES,
    Capability,
    Graphs,
    Law,
    Motion,
    Pictures,
    References,
    Simulation,
    lacking,
)

KINDS: dict[tuple[str, bool], type["World"]] = {}
"""Every class of world, by its name and by whether it is built in. Of a user's with one name, the latest counts."""


class World(Simulation, Law, Motion, Graphs, Pictures, References):
    """Write `observe` and `measure`, and the method of each capability that your world has.

    >>> import interp_physics as ip
    >>> ip.world("balls").can("render"), ip.world("kepler").can("render")
    (True, False)
    """

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()
        cls.register_kind()

    @classmethod
    def register_kind(cls) -> None:
        KINDS[cls.name, cls.is_built_in()] = cls

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("interp_physics.")

    def can(self, capability: Capability) -> bool:
        """Override this where a capability depends on the world's options."""
        if capability not in CAPABILITIES:
            raise unknown("capability", capability, CAPABILITIES)
        method, _ = CAPABILITIES[capability]
        return getattr(type(self), method) is not getattr(World, method)

    def require(self, *capabilities: Capability) -> None:
        """Raise `Unsupported` unless the world has all of these."""
        for capability in capabilities:
            if not self.can(capability):
                raise lacking(self, capability)
