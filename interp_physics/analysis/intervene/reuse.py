"""What erasure, steering and alignment find at a site, in forms that can be applied again as hooks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from concept_erasure import LeaceEraser
from jaxtyping import Float
from torch import Tensor

from interp_physics.errors import InputError

Hook = Callable[..., Tensor]


def _by_token(activation: Tensor, token_axis: int, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a change of [trajectory, token, feature], in float64, to an activation as a hook sees it."""
    tokens = activation.movedim(token_axis, 1)
    return change(tokens.flatten(2).double()).view(tokens.shape).to(activation).movedim(1, token_axis)


def _add_at(token: int, push: Tensor, tokens: Tensor) -> Tensor:
    return tokens.select_scatter(tokens[:, token] + push.to(tokens), 1, token)


@dataclass(frozen=True)
class Eraser:
    """A hook that removes a concept from every token of its site."""

    leace: LeaceEraser
    token_axis: int = 1

    def __call__(self, activation: Tensor, hook: Any = None) -> Tensor:
        return _by_token(activation, self.token_axis, lambda tokens: self.leace(tokens.to(self.leace.proj_left)))


@dataclass(frozen=True)
class Direction:
    """How a site's activation, flattened, moves with one unit of each of a concept's quantities."""

    quantities: tuple[str, ...]
    axes: Float[Tensor, "quantity feature"]
    token_axis: int = 1

    def hook(self, change: Any, token: int = -1) -> Hook:
        """A hook that adds `change` at one token: a number for each quantity, or a row of them for each trajectory."""
        change = torch.atleast_1d(torch.as_tensor(change, dtype=torch.float64)).to(self.axes)
        if change.ndim > 2 or change.shape[-1] != len(self.quantities):
            raise InputError(f"A change needs a number for each of {self.quantities}, got {tuple(change.shape)}.")
        push = change @ self.axes

        def pushed(activation: Tensor, hook: Any = None) -> Tensor:
            return _by_token(activation, self.token_axis, lambda tokens: _add_at(token, push, tokens))

        return pushed


@dataclass(frozen=True)
class Subspace:
    """The directions of a site's activation, flattened, that stand for a variable."""

    basis: Float[Tensor, "feature value"]
    """Orthonormal columns."""
    token_axis: int = 1

    def hook(self, donor: Tensor, token: int = -1) -> Hook:
        """A hook that gives one token the coordinates that it has in `donor`, the site's activation in another run."""
        given = donor.movedim(self.token_axis, 1)[:, token].flatten(1).double()
        basis = self.basis.to(given)

        def swap(tokens: Tensor) -> Tensor:
            return _add_at(token, (given - tokens[:, token]) @ basis @ basis.T, tokens)

        def swapped(activation: Tensor, hook: Any = None) -> Tensor:
            return _by_token(activation, self.token_axis, swap)

        return swapped
