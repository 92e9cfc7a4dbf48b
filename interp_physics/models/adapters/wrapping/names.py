"""From names and globs to submodules."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase

from torch import nn

from interp_physics.errors import unknown
from interp_physics.models.taps import Tap

INPUT_SUFFIX = ".hook_in"
_COMPILED = "_orig_mod"
"""The attribute under which `torch.compile` keeps a module."""
_LISTS = (nn.ModuleList, nn.ModuleDict)


def plain_name(name: str) -> str:
    return ".".join(part for part in name.split(".") if part != _COMPILED)


def submodules(module: nn.Module) -> dict[str, nn.Module]:
    """By the names that they had before anything was compiled. The module itself is ""."""
    return {plain_name(name): part for name, part in module.named_modules()}


def tap_named(parts: dict[str, nn.Module], name: str) -> Tap:
    if name in parts:
        return Tap(parts[name])
    return Tap(parts[name.removesuffix(INPUT_SUFFIX)], "input")


def matches(parts: dict[str, nn.Module], patterns: Sequence[str], others: Collection[str]) -> dict[str, list[str]]:
    """The sites that each name or glob picks. `others` are sites that are there in any case."""
    outputs = [name for name in parts if name]
    found = {}
    for pattern in map(plain_name, patterns):
        names = [*outputs, *others]
        if pattern.endswith(INPUT_SUFFIX):
            names += [name + INPUT_SUFFIX for name in outputs]
        found[pattern] = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        if not found[pattern]:
            raise unknown("submodule", pattern, names)
    return found


def _children(module: nn.Module) -> list[nn.Module]:
    """A weight's parametrisation, such as `weight_norm`, is stored as a submodule, but is no layer."""
    return [child for name, child in module.named_children() if name != "parametrizations"]


def _holds_list(module: nn.Module) -> bool:
    return type(module) in _LISTS or any(map(_holds_list, _children(module)))


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    module = getattr(module, _COMPILED, module)
    children = _children(module)
    for child in children:
        child = getattr(child, _COMPILED, child)
        is_block = isinstance(module, (nn.Sequential, *_LISTS)) and not isinstance(child, _LISTS)
        is_stack = isinstance(child, nn.Sequential) and not is_block
        holds_list = _holds_list(child) and not isinstance(module, _LISTS)
        is_everything = len(children) == 1 and not is_block and bool(_children(child))
        if is_stack or holds_list or is_everything or isinstance(child, _LISTS):
            yield from _layers(child)
        elif not isinstance(child, nn.Dropout | nn.Identity):
            yield child


def usual(module: nn.Module) -> list[str]:
    """The module's layers: its children, with each list or stack of layers opened."""
    layers = set(_layers(module))
    return [name for name, part in submodules(module).items() if part in layers]
