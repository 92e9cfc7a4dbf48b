"""What a class's constructor does besides building layers, as far as the names in its code tell."""

import inspect
from collections.abc import Collection, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch import nn

RESETS = ("reset_parameters", "_reset_parameters")
_LIBRARIES = ("torch", "transformers", "numpy", "einops", "builtins", "functools", "typing", "copy", "math")


def package_of(thing: Any) -> str:
    return (getattr(thing, "__module__", None) or "").partition(".")[0]


def _names_in(code: CodeType) -> set[str]:
    nested = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*nested)


def _callees(function: FunctionType, names: set[str], classes: Collection[type]) -> Iterator[Any]:
    """What those names may stand for: globals, enclosed variables, methods, and the members of imported modules."""
    near = [function.__globals__.get(name) for name in names]
    near += [*inspect.getclosurevars(function).nonlocals.values(), *(function.__defaults__ or ())]
    yield from near
    for owner in [*classes, *(thing for thing in near if isinstance(thing, ModuleType | type))]:
        yield from (inspect.getattr_static(owner, name, None) for name in names - {"__init__"})


def names_reached(module: nn.Module, skipped: Collection[str] = ()) -> set[str]:
    """Every attribute and global that the module's constructors use, or that the functions which they call do.

    Libraries' code is read only for their own classes. Submodules' constructors and `skipped` methods are not.
    """
    classes = {type(part) for part in module.modules()}
    waiting = [vars(kind).get("__init__") for kind in type(module).__mro__]
    reached: set[str] = set()
    read = set()
    while waiting:
        function = waiting.pop()
        if isinstance(function, staticmethod | classmethod):
            function = function.__func__
        if not isinstance(function, FunctionType) or function in read:
            continue
        read.add(function)
        waiting.append(getattr(function, "__wrapped__", None))
        if package_of(function) not in _LIBRARIES or package_of(function) == package_of(type(module)):
            names = _names_in(function.__code__)
            reached |= names
            waiting += _callees(function, names - set(skipped), classes)
    return reached


def arguments_of(module: nn.Module) -> dict[str, Any] | None:
    """The constructor's arguments, where the module keeps each under its own name. None if one is unknown.

    One that is not kept may stand at its default only if that is a size, which the weights' shapes then confirm.
    """
    arguments = {}
    for name, parameter in list(inspect.signature(type(module).__init__).parameters.items())[1:]:
        is_starred = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        is_kept = name in vars(module) or name in module._modules
        if is_kept and not is_starred:
            arguments[name] = getattr(module, name)
        elif type(parameter.default) is not int and package_of(type(module)) != "transformers":
            return None
    return arguments
