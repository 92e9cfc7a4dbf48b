"""Observations as text: each number rescaled to a fixed count of digits (Gruver et al., arXiv:2310.07820)."""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp_physics.errors import InputError, Unsupported
from interp_physics.worlds.base import World

MOST_DIGITS = 7
"""Float32 holds no more."""
_LEVELS_IN_A_STEP = 100
"""With fewer, rounding would hide the change from one step to the next, which is all that a force does."""
_REACH = 10.0
_DIGIT = -1
"""In a template, the place of a digit."""


def _reach_of(world: World) -> float:
    """Wide enough for any recording but for wild outliers, and for twice what a sample of a simulated world covers."""
    if not world.can("simulate"):
        return _REACH
    units = world.units()
    seen = world.sample(64).noisy().observations.double()
    farthest = ((seen - seen.new_tensor(units.centre)) / seen.new_tensor(units.spread)).abs().max()
    return max(_REACH, math.ceil(2 * farthest))


@dataclass(frozen=True)
class Scale:
    """Each column's range, cut into 10^digits levels. Levels count up from the range's low end, so none has a sign.

    The range is the world's and not the window's, so that no token depends on a later step.
    """

    names: tuple[str, ...]
    low: tuple[float, ...]
    width: tuple[float, ...]
    """Of one level."""
    digits: int

    @classmethod
    def of(cls, world: World, columns: list[int], digits: int | None, reach: float | None) -> Self:
        """The range is `reach` spreads on each side of the centre."""
        reach = _reach_of(world) if reach is None else reach
        if not isinstance(reach, int | float) or not 0 < reach < math.inf:
            raise InputError(f"`reach` must be a number above 0, got {reach!r}.")
        units = world.units()
        if digits is None:
            steps = zip(world.position_columns, units.step, strict=True)
            levels = max(_LEVELS_IN_A_STEP * 2 * reach * units.spread[column] / step for column, step in steps)
            digits = min(max(1, math.ceil(math.log10(levels))), MOST_DIGITS)
        if type(digits) is not int or not 1 <= digits <= MOST_DIGITS:
            raise InputError(f"`digits` must be a whole number from 1 to {MOST_DIGITS}, got {digits!r}.")
        names = tuple(world.columns[column] for column in columns)
        low = tuple(units.centre[column] - reach * units.spread[column] for column in columns)
        width = tuple(2 * reach * units.spread[column] / 10**digits for column in columns)
        return cls(names, low, width, digits)

    def _frame(self, columns: int, device: torch.device) -> Float[Tensor, "2 column"]:
        return torch.tensor([self.low[:columns], self.width[:columns]], dtype=torch.float64, device=device)

    def _places(self, device: torch.device) -> Int[Tensor, "digit"]:
        return 10 ** torch.arange(self.digits - 1, -1, -1, device=device)

    def _levels(self, values: Float[Tensor, "*points column"]) -> Tensor:
        low, width = self._frame(values.shape[-1], values.device)
        return ((values.double() - low) / width).floor()

    def outside(self, values: Float[Tensor, "*points column"]) -> Tensor:
        """Here and below, values may be of just the first columns."""
        levels = self._levels(values)
        return ~((levels >= 0) & (levels < 10**self.digits))

    def check(self, values: Float[Tensor, "*points column"]) -> None:
        for *point, column in self.outside(values).nonzero()[:1].tolist():
            high = self.low[column] + self.width[column] * 10**self.digits
            raise Unsupported(
                f"{self.names[column]} = {values[*point, column].item():.4g} cannot be written as text, whose digits "
                f"cover {self.low[column]:.4g} to {high:.4g}. Give `ip.load` a larger `reach=`, in spreads."
            )

    def write(self, values: Float[Tensor, "*points column"]) -> Int[Tensor, "*points column digit"]:
        levels = self._levels(values).clamp(0, 10**self.digits - 1).long()
        return levels[..., None] // self._places(values.device) % 10

    def read(self, digits: Int[Tensor, "*points column digit"], within: Tensor | float = 0.5) -> Tensor:
        """The value that lies so far through the level, by default its middle."""
        low, width = self._frame(digits.shape[-2], digits.device)
        return low + width * ((digits * self._places(digits.device)).sum(-1).double() + within)


@dataclass(frozen=True)
class _Style:
    """The text of each token."""

    digit: str
    comma: str
    end: str
    gap: tuple[str, ...] = ()
    """What comes before each digit, as a token of its own."""

    def pieces(self, rows: list[list[str]]) -> list[str]:
        pieces = []
        for numbers in rows:
            for number in numbers:
                for digit in number:
                    pieces += [*self.gap, self.digit.format(digit)]
                pieces.append(self.comma)
            pieces[-1] = self.end
        return pieces


_STYLES = (_Style("{}", ",", "\n"), _Style(" {}", " ,", " ;"), _Style("{}", " ,", " ;", gap=(" ",)))
"""Shortest first. Spaces keep a tokeniser from merging digits; some join a space to its digit, and some do not."""
_SAMPLE = [[f"{pair:02}" * 4, f"{pair:02}"[::-1], f"{pair:03}"] for pair in range(100)]


@dataclass(frozen=True)
class Spelling:
    """How one tokeniser writes steps of numbers, with a token for each digit."""

    start: tuple[int, ...]
    """What the tokeniser puts before any text."""
    digits: tuple[int, ...]
    """The tokens of 0 to 9."""
    template: tuple[int, ...]
    """The tokens of one step."""

    @classmethod
    def of(cls, tokeniser: Any, columns: int, digits: int) -> Self:
        """In the first style in which the tokeniser itself gives each piece of a sample text one token of its own."""
        for style in _STYLES:
            pieces = style.pieces(_SAMPLE)
            text = "".join(pieces)
            ids = tokeniser.encode(text, add_special_tokens=False, verbose=False)
            extra = len(ids) - len(pieces)
            if extra not in (0, 1):
                continue
            tokens = dict(zip(pieces, ids[extra:], strict=True))
            one_to_one = [tokens[piece] for piece in pieces] == ids[extra:] and len({*tokens.values()}) == len(tokens)
            if not one_to_one:
                continue
            opening = [token for token in tokeniser.encode(pieces[0])[:1] if token == tokeniser.bos_token_id]
            numerals = tuple(tokens[style.digit.format(digit)] for digit in range(10))
            zeros = [tokens[piece] for piece in style.pieces([["0" * digits] * columns])]
            template = tuple(_DIGIT if token == numerals[0] else token for token in zeros)
            return cls((*opening, *ids[:extra]), numerals, template)
        raise Unsupported("This model's tokeniser does not give each digit a token of its own, even between spaces.")

    @property
    def places(self) -> list[int]:
        """Where in a step the digits are."""
        return [place for place, token in enumerate(self.template) if token == _DIGIT]

    def tokens(self, digits: Int[Tensor, "trajectory step column digit"]) -> Int[Tensor, "trajectory token"]:
        steps = digits.new_tensor(self.template).repeat(*digits.shape[:2], 1)
        steps[..., self.places] = digits.new_tensor(self.digits)[digits.flatten(2)]
        return torch.cat([digits.new_tensor(self.start).expand(len(digits), -1), steps.flatten(1)], 1)
