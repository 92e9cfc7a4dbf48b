"""Where windows lie in their recordings, and so which of them may count as independent."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

if TYPE_CHECKING:
    from interp_physics.worlds.trajectories import Trajectories

FEWEST_GROUPS = 5
"""The range of five independent values holds their median 94% of the time. Fewer cannot give a 95% interval."""
_STRETCHES = 10
_APART = 1 - 1e-6
"""Windows with less than this between them, in lengths of a window, are neighbours."""


@dataclass(frozen=True, eq=False)
class Origins:
    recording: Int[Tensor, "window"]
    start: Float[Tensor, "window"]
    """The time since the recording began, in lengths of a window."""
    source: "Trajectories | None" = None
    """All the windows that were read along with these."""

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, recording=self.recording[rows], start=self.start[rows])

    @property
    def cut(self) -> bool:
        """False if every window is the beginning of a recording, and so shares it with no other."""
        return bool(self.start.any())

    @property
    def few(self) -> bool:
        """Whether there are too few recordings to split by. Tiny ones beside a long one hardly count."""
        windows = self.recording.unique(return_counts=True)[1].double()
        effective = windows.sum().square() / windows.square().sum()
        return len(windows) < FEWEST_GROUPS or bool(effective < FEWEST_GROUPS - 1)

    def in_time_order(self) -> Int[Tensor, "window"]:
        return torch.from_numpy(np.lexsort((self.start.numpy(), self.recording.numpy())))

    def groups(self) -> Int[Tensor, "window"]:
        """Each window's recording or, if those are few, its stretch: one of about ten runs of consecutive windows."""
        _, recording, windows = self.recording.unique(return_inverse=True, return_counts=True)
        if not self.few:
            return recording
        # A stretch has two windows at least, since a split may take its first as a gap.
        stretches = (windows * _STRETCHES // len(recording)).minimum(windows // 2).clamp_min(1)
        place = self.in_time_order().argsort() - (windows.cumsum(0) - windows)[recording]
        first = stretches.cumsum(0) - stretches
        return first[recording] + place * stretches[recording] // windows[recording]

    def after_another_part(self, part: Int[Tensor, "window"]) -> Bool[Tensor, "window"]:
        """The windows to leave out of a split, so that no two of its parts hold neighbours."""
        order = self.in_time_order()
        follows = (self.recording[order].diff() == 0) & (self.start[order].diff() < 1 + _APART)
        found = torch.zeros(len(order), dtype=torch.bool)
        found[order[1:]] = follows & (part[order].diff() != 0)
        return found

    def near(self, others: "Origins", length: float) -> Bool[Tensor, "window"]:
        """The windows that overlap any of the `others`, which are of that `length`, or are their neighbours."""
        span = float(torch.cat([self.start, others.start]).max()) + length + 3
        own = self.recording * span + self.start
        theirs = (others.recording * span + others.start).sort().values
        return torch.searchsorted(theirs, own + 1 + _APART) > torch.searchsorted(theirs, own - length - _APART)
