"""Which axes of a submodule's tensor are trajectories and steps. Trials tell, where equal sizes would mislead."""

from dataclasses import dataclass, replace
from typing import Literal

from torch import Tensor, nn

from interp_physics.errors import InputError
from interp_physics.models.adapters.wrapping.runner import ROWS, Runner
from interp_physics.models.taps import Tap, Visit

_CHANNELS_FIRST = (nn.Conv1d, nn.ConvTranspose1d, nn.BatchNorm1d, nn.InstanceNorm1d, nn.GroupNorm)


@dataclass(frozen=True)
class Laid(Tap):
    """A tap that shows its tensor as [batch, token, ...]."""

    batch_axis: int = 0
    folded: Literal["outer", "inner", None] = None
    """Where the batch lies, if it shares its axis with something else."""
    token_axis: int | None = 1
    """Once the batch is first and has an axis of its own. None where the tensor stands for the whole window."""
    before: int = 0
    after: int = 0
    """Entries of the token axis that belong to no step, such as padding."""

    def by_row(self, own: Tensor, rows: int) -> Tensor:
        view = own.movedim(self.batch_axis, 0)
        if self.folded == "outer":
            return view.unflatten(0, (rows, -1))
        if self.folded == "inner":
            return view.unflatten(0, (-1, rows)).transpose(0, 1)
        return view

    def _view(self, own: Tensor, rows: int) -> Tensor:
        view = self.by_row(own, rows)
        view = view.unsqueeze(1) if self.token_axis is None else view.movedim(self.token_axis, 1)
        view = view[:, self.before : view.shape[1] - self.after]
        return view if view.ndim > 2 else view.unsqueeze(2)

    def show(self, visit: Visit, axes: str, rows: int, own: Tensor) -> Tensor:
        changed = own.clone()
        self._view(changed, rows).copy_(visit(self._view(own, rows)))
        return changed


def _first_change(one: Tensor, other: Tensor, axis: int) -> int:
    """The first index along an axis at which two tensors differ by more than rounding, or else the axis's length."""
    gaps = (one - other).nan_to_num().abs().movedim(axis, 0).reshape(one.shape[axis], -1).amax(1)
    return int((gaps <= 1e-4 * gaps.max()).cumprod(0).sum())


class Trials:
    """The tensors at a runner's taps: as they are, for fewer rows, for fewer steps, and with some steps changed."""

    def __init__(self, runner: Runner, steps: int, fewer_steps: int | None, weights: dict[str, Tensor]) -> None:
        self.steps = steps
        self.fewer_steps = fewer_steps
        self.cut = steps // 2
        x = runner.trial(ROWS, steps)
        changed = x.clone()
        changed[0, self.cut :] = runner.trial(1, steps, "other")[0, self.cut :]
        self.plain = runner.record(x, weights)[1]
        self.narrower = runner.record(x[:-1], weights)[1]
        self.changed = runner.record(changed, weights)[1]
        self.shorter = None if fewer_steps is None else runner.record(x[:, :fewer_steps], weights)[1]

    def layout(self, name: str, tap: Tap) -> Laid:
        """It raises InputError for a tensor that cannot be a site."""
        for trial in (self.plain, self.narrower, self.changed, self.shorter):
            if trial is not None and len(trial[name]) != 1:
                calls = len(trial[name])
                raise InputError(f"Submodule {name!r} runs {calls} times in a pass, and a site must run once.")
        own = self.plain[name][0]
        if not own.is_floating_point():
            raise InputError(f"Submodule {name!r} gives {own.dtype}, and a site needs real numbers.")
        return self._with_tokens(name, self._with_batch(name, Laid(tap.module, tap.side)))

    def _refusal(self, name: str, lack: str) -> InputError:
        shape = tuple(self.plain[name][0].shape)
        return InputError(f"For {ROWS} trajectories of {self.steps} steps, {name!r} gives {shape}, which has {lack}.")

    def _with_batch(self, name: str, laid: Laid) -> Laid:
        own, narrower, changed = (trial[name][0] for trial in (self.plain, self.narrower, self.changed))
        axes = [axis for axis, sizes in enumerate(zip(own.shape, narrower.shape, strict=False)) if len(set(sizes)) > 1]
        if len(axes) != 1 or own.shape[axes[0]] % ROWS or own.shape != changed.shape:
            raise self._refusal(name, "no axis of trajectories")
        laid = replace(laid, batch_axis=axes[0])
        if own.shape[axes[0]] == ROWS:
            return laid
        # Only the first trajectory was changed, so the right unfolding shows no change in the others.
        options = [replace(laid, folded="outer"), replace(laid, folded="inner")]
        gaps = (own - changed).nan_to_num().abs()
        return min(options, key=lambda option: float(option.by_row(gaps, ROWS)[1:].sum()))

    def _with_tokens(self, name: str, laid: Laid) -> Laid:
        own, changed = (laid.by_row(trial[name][0], ROWS) for trial in (self.plain, self.changed))
        starts = {axis: _first_change(own, changed, axis) for axis in range(1, own.ndim)}
        axes = [axis for axis in starts if own.shape[axis] == self.steps or self._is_padded(own, axis, starts[axis])]
        if self.shorter is None or self.fewer_steps is None:
            # A plain vector may have as many features as the window has steps.
            axes = [axis for axis in axes if own.ndim > 2 or starts[axis] >= self.cut]
        else:
            shorter = laid.by_row(self.shorter[name][0], ROWS)
            lost = {axis: own.shape[axis] - shorter.shape[axis] for axis in starts}
            axes = [axis for axis in axes if lost[axis] == self.steps - self.fewer_steps]
            if not axes and own.shape != shorter.shape:
                raise self._refusal(name, "no axis with one entry for each step")
        if not axes:
            return replace(laid, token_axis=None)
        if isinstance(laid.module, _CHANNELS_FIRST):
            axes.reverse()
        # Along the steps, nothing changes before the cut; along features, something does at once.
        axis = max(axes, key=lambda axis: starts[axis] >= self.cut)
        extra = own.shape[axis] - self.steps
        before = min(extra, max(0, starts[axis] - self.cut))
        return replace(laid, token_axis=axis, before=before, after=extra - before)

    def _is_padded(self, own: Tensor, axis: int, start: int) -> bool:
        """Whether an axis is longer than the window, and shows where its steps lie."""
        return self.steps < own.shape[axis] and 0 < self.cut <= start < own.shape[axis]
