"""Positions of a window at which a model seems never to have been trained."""

import itertools
from collections.abc import Sequence
from typing import Literal, get_args

from jaxtyping import Float
from torch import Tensor

from interp_physics.errors import unknown

TrainedAt = Literal["every", "last"]
"""The positions of a window whose forecasts somebody else trained."""
_TIMES_THE_LAST = 10
_TIMES_COPYING = 2


def check_trained_at(given: str) -> None:
    if given not in get_args(TrainedAt):
        raise unknown("`trained_at`", given, get_args(TrainedAt))


def _ranges(steps: Sequence[int]) -> str:
    runs = [[step for _, step in run] for _, run in itertools.groupby(enumerate(steps), lambda at: at[1] - at[0])]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def poor_positions(
    errors: Float[Tensor, "trajectory step"], copying: Float[Tensor, "trajectory step"], steps: Sequence[int]
) -> str | None:
    """A sentence that names them, from the squared errors of a model and of copying the last position.

    A short history makes any model worse than at the last step, but it need not make one worse than copying.
    """
    by_step = errors.mean(0)
    is_poor = (by_step > _TIMES_THE_LAST * by_step[-1]) & (by_step > _TIMES_COPYING * copying.mean(0))
    poor = [step for step, flag in zip(steps, is_poor.tolist(), strict=True) if flag]
    if not poor:
        return None
    return (
        f"At steps {_ranges(poor)}, the model's squared error is over {_TIMES_THE_LAST} times that at step "
        f"{steps[-1]}, and worse than copying. If only its last token was trained, give `from_nanogpt` or `wrap` "
        '`trained_at="last"`.'
    )
