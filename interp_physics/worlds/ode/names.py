"""The names that an equation of motion declares, and the values that it is given by those names."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from torch import Tensor

from interp_physics.errors import InputError

TIME = "time"
Values = Mapping[str, Tensor]
"""Each coordinate and each parameter; in a `System`, `velocity_` + each coordinate; and `time`, if it is driven."""
Draw = Callable[[float, float], Tensor]
"""A uniform number between two bounds for each trajectory."""


class NamedValues(dict[str, Tensor]):
    def __missing__(self, name: str) -> NoReturn:
        advice = " For the time, put the line `driven = True` in the class." if name in (TIME, "t") else ""
        raise InputError(f"`q` has no {name!r}. It has {', '.join(self)}.{advice}")


def count_bodies(kind: Any) -> None:
    """`bodies` may list each body's coordinates. It becomes their number, and they become the `coordinates`."""
    bodies = kind.bodies
    if isinstance(bodies, int):
        return
    listed = isinstance(bodies, tuple | list) and all(isinstance(body, tuple | list) for body in bodies)
    if not listed or len({len(body) for body in bodies}) != 1:
        raise InputError(
            f'{kind.__name__} needs equally many coordinates in each body: bodies = (("x1", "y1"), ("x2", "y2")).'
        )
    coordinates = tuple(name for body in bodies for name in body)
    if tuple(vars(kind).get("coordinates", coordinates)) != coordinates:
        raise InputError(f"{kind.__name__} has coordinates that are not its bodies', in their order. Leave them out.")
    kind.coordinates = coordinates
    kind.bodies = len(bodies)


def check_names(kind: Any) -> None:
    title = kind.__name__
    declared = (kind.coordinates, kind.parameters, kind.angles, kind.hidden_from_graph)
    if not all(isinstance(names, tuple | list) for names in declared):
        raise InputError(f'{title} needs tuples of names, as in coordinates = ("angle",).')
    if not kind.coordinates or kind.bodies < 1 or len(kind.coordinates) % kind.bodies:
        raise InputError(f"{title} cannot share {len(kind.coordinates)} coordinates among {kind.bodies} bodies.")
    for name in set(kind.angles) - set(kind.coordinates):
        raise InputError(f"{title} has the angle {name!r}, which is none of its coordinates.")
    for name in set(kind.hidden_from_graph) - set(kind.parameters):
        raise InputError(f"{title} hides {name!r} from its graph, which is none of its parameters.")
    for name, count in Counter([*kind.coordinates, *kind.parameters, *[TIME] * bool(kind.driven)]).items():
        if count > 1:
            raise InputError(f"{title} uses the name {name!r} twice.")
