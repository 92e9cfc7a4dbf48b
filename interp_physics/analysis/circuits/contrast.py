"""What the search for edges and for units shares: a run beside its donor's, and gradients on the way between them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Self

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics.analysis.core.passes import FEWEST_ROWS, Gradients, Key, Pass
from interp_physics.analysis.core.statistics import Bootstrap
from interp_physics.analysis.intervene.pairs import Pairs, effects
from interp_physics.errors import InputError, Unsupported
from interp_physics.models.model import INPUT, Edits, Model
from interp_physics.models.residual import ResidualGraph
from interp_physics.models.sites import EMBEDDING_ROLES
from interp_physics.worlds import sampling

POINTS = 5
"""At how many points between two runs the gradient is taken."""


def check_count(name: str, value: int, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise InputError(f"`{name}` must be a whole number of at least {least}, got {value!r}.")


def _sources(model: Model) -> list[str]:
    """The sites through which all that differs between two runs comes in."""
    embeddings = model.sites_of(*EMBEDDING_ROLES) if "residual graph" in model.capabilities else []
    return [*(embeddings or [INPUT]), *model.gnn_sites]


def _moved(target: Tensor, then: Callable[[Tensor], Tensor] | None, seen: Tensor) -> Tensor:
    """The gradient still passes through to earlier sites."""
    moved = seen + (target - seen).detach()
    return moved if then is None else then(moved)


@dataclass(frozen=True)
class Contrast:
    """One pass, and the activations of it and of its donors' pass."""

    one: Pass
    rows: slice
    own: dict[str, Tensor]
    theirs: dict[str, Tensor]
    prediction: Float[Tensor, "trajectory coordinate"]
    gap: Float[Tensor, "trajectory coordinate"]
    """The change of the prediction that is to be explained."""

    @classmethod
    def of(cls, one: Pass, other: Pass, rows: slice, sites: Sequence[str], through: str | None) -> Self:
        """The gap is what patching the site `through` does, or else the whole gap to the donor's prediction."""
        read = list(dict.fromkeys([*sites, *_sources(one.model), *filter(None, [through])]))
        prediction, own = one.run(read=read)
        reached, theirs = other.run(read=read)
        if through is not None:
            reached = one.run({through: theirs[through].type_as})[0]
        return cls(one, rows, own, theirs, prediction[:, -1], (reached - prediction)[:, -1])

    def change(self, site: str) -> Tensor:
        return self.theirs[site] - self.own[site]

    def moved(self, edits: Edits) -> Float[Tensor, "trajectory coordinate"]:
        return self.one.run(edits)[0][:, -1] - self.prediction

    def along(self, edits: Edits) -> Float[Tensor, "trajectory"]:
        """The change of the prediction, dotted with the gap."""
        return (self.moved(edits) * self.gap).sum(-1)

    def gradients(self, nudges: Mapping[Key, Tensor], edits: Edits) -> Gradients[Key]:
        """The gradient of `along` for the `nudges`, which are zeros that the edits add."""
        return self.one.gradients_for(nudges, edits, lambda predictions: predictions[:, -1] * self.gap)

    def on_the_way(self, edits: Edits, points: int) -> Iterator[Edits]:
        """The edits at each point of the straight way from this run's embeddings to the donor's, from this run on."""
        yield edits
        for point in range(1, points):
            moved = dict(edits)
            for site in _sources(self.one.model):
                target = self.own[site].lerp(self.theirs[site], point / points)
                moved[site] = partial(_moved, target, edits.get(site))  # type: ignore[arg-type]
            yield moved


def stream_end(model: Model) -> str | None:
    """What goes round a residual stream, such as a last position that the output is added to, is no part of a gap."""
    return ResidualGraph(model.sites).final if "residual graph" in model.capabilities else None


def contrasts(pairs: Pairs, sites: Sequence[str], through: str | None, most_rows: int = 2**30) -> Iterator[Contrast]:
    count = len(pairs.original)
    parts = max(1, count // max(FEWEST_ROWS, most_rows))
    for part in range(parts):
        start = count * part // parts
        stop = count * (part + 1) // parts
        some = replace(pairs, original=pairs.original[start:stop], donor=pairs.donor[start:stop])
        for one, other in some.passes([*sites, *_sources(pairs.model)]):
            yield Contrast.of(one, other, slice(start + one.rows.start, start + one.rows.stop), sites, through)


def shares(along: Sequence[Tensor], gaps: Sequence[Tensor], pairs: Pairs) -> Float[Tensor, "draw patch"]:
    """From each pass's `along` and gap, the share of the gap that each patch closes."""
    gap = torch.cat(list(gaps))
    if not gap.any():
        raise Unsupported("These donors change no prediction by way of the sites in question. Choose other `donors`.")
    return effects(torch.cat(list(along)), gap, pairs.bootstrap)


def halves(pairs: Pairs, seed: int) -> list[Pairs]:
    """One half to choose on, and one to score the choice."""
    return [
        replace(
            pairs,
            original=pairs.original[rows],
            donor=pairs.donor[rows],
            bootstrap=Bootstrap(pairs.original, seed, rows),
        )
        for rows in sampling.split_rows(pairs.original, (1, 1), seed)
    ]
