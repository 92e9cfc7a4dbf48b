"""Passes that leave out the blocks before their first edit, since those give what they gave before."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from interp_physics.models.model import Model


@contextmanager
def standing_in(forwards: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    """Within it, each module's `forward` is the function given. Hooks on the module fire, and none inside it."""
    before = {module: vars(module).get("forward") for module in forwards}
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module, own in before.items():
            del vars(module)["forward"]
            if own is not None:
                vars(module)["forward"] = own


def blocks_before(model: "Model", sites: Collection[str]) -> int:
    """How many blocks end before any of these sites. The last never counts, since it may compute only some tokens."""
    ended = 0
    for name, spec in model.sites.items():
        if name in sites:
            break
        ended += spec.role == "block output"
    return max(0, min(ended, len(model.sites_of("block output")) - 1))


class BlockOutputs:
    """What the unedited blocks of one model give on one set of inputs."""

    def __init__(self) -> None:
        self._outputs: dict[nn.Module, Tensor] = {}
        self._versions: list[int] = []

    def reused(self, blocks: Collection[nn.Module]) -> AbstractContextManager:
        """Within it, each of these blocks runs only if it has not run before."""
        return standing_in({block: partial(self._once, block, block.forward) for block in blocks})

    def up_to(self, model: "Model", steps: int, sites: Collection[str]) -> AbstractContextManager:
        """For a pass over so many steps that edits or reads only these sites. It gives earlier weights no gradient."""
        count = blocks_before(model, sites)
        if not count or model.hooked:
            return nullcontext()
        if (versions := model.weight_versions()) != self._versions:
            self._outputs.clear()
            self._versions = versions
        return self.reused(model.skippable_blocks(steps)[:count])

    def _once(self, block: nn.Module, forward: Callable[..., Tensor], *given: Any, **named: Any) -> Tensor:
        if block not in self._outputs:
            with torch.no_grad():
                self._outputs[block] = forward(*given, **named)
        # What comes next may work in place.
        return self._outputs[block].clone()
