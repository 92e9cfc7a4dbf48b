"""Trials that find what would make an analysis silently wrong: looking ahead, lost gradients, a bent read-out."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from interp_physics import seeds
from interp_physics.errors import InputError
from interp_physics.models.adapters.wrapping.runner import ROWS, Runner
from interp_physics.models.model import INPUT

_MOST_CUTS = 128
_FEWEST_CUTS = 4
_CUTS_AT_ONCE = 50
_WORK = 2e9
"""Weights times tokens in one trial for looking ahead."""
_LEAK = 2e-5
"""A change under this share of the largest counts as rounding, as from a convolution by FFT."""
_ROUNDINGS = {"round", "floor", "ceil", "trunc", "floor_divide", "__floordiv__"}
_TO_INTEGERS = {"argmax", "argmin", "bucketize", "searchsorted", "multinomial", "long", "int", "to", "type"}


def woken(runner: Runner) -> dict[str, Tensor]:
    """Values for the trainable weights that are all zero, such as a new head's, which hide what lies before them."""
    asleep = {name: own for name, own in runner.module.named_parameters() if own.requires_grad and not own.any()}
    rng = seeds.generator(0, "woken")
    return {name: (0.2 * torch.rand(own.shape, generator=rng)).to(own) for name, own in asleep.items()}


def _moved(before: Tensor, after: Tensor, by_coordinate: bool = False) -> Tensor:
    """Where two tensors [row, token, ...] differ by more than rounding: [row, token]."""
    precision = torch.finfo(before.dtype).eps
    before, after = (side.nan_to_num(0, 0, 0).flatten(2) for side in (before, after))
    gaps = (after - before).abs()
    axes = (1,) if by_coordinate else (1, 2)
    rounding = _LEAK * gaps.amax(axes, keepdim=True) + 8 * precision * before.abs().amax(axes, keepdim=True)
    return (gaps > rounding).any(-1)


def check_rows(runner: Runner, steps: int, weights: dict[str, Tensor]) -> None:
    """A trajectory's predictions must follow from that trajectory alone."""
    x = runner.trial(ROWS, steps)
    changed = x.clone()
    changed[1] = runner.trial(1, steps, "other")[0]
    with torch.no_grad():
        before, after = (runner(side, weights=weights).mean for side in (x, changed))
        if not _moved(before.flatten(0, 1)[None], after.flatten(0, 1)[None], True).view(ROWS, -1)[[0, 2]].any():
            return
        if _moved(before, runner(x, weights=weights).mean, True).any():
            raise InputError(
                "In evaluation mode, the module gives other predictions for the same input. It must neither draw "
                "random numbers nor keep a state between calls."
            )
    raise InputError("One trajectory changes the module's predictions for another. Is it batch-first?")


def only_last_output_follows(runner: Runner, steps: int, weights: dict[str, Tensor]) -> bool:
    """Whether a change of the last step moves the last output, and no other."""
    x = runner.trial(ROWS, steps)
    changed = torch.cat([x[:, :-1], runner.trial(ROWS, 1, "other")], 1)
    moved = _moved(runner(x, weights=weights).mean, runner(changed, weights=weights).mean, True)
    return bool(moved[:, -1].any() and not moved[:, :-1].any())


def sites_looking_ahead(runner: Runner, steps: int, weights: dict[str, Tensor]) -> list[str]:
    """Each row of a trial is changed from another step on. It raises InputError if a prediction before that moves."""
    if steps == 1:
        return []
    layers = [part for part in runner.module.modules() if not isinstance(part, nn.Embedding)]
    size = sum(weight.numel() for layer in layers for weight in layer.parameters(recurse=False))
    count = min(steps - 1, _MOST_CUTS, max(_FEWEST_CUTS, int(_WORK / (steps * max(1, size)))))
    # A random choice follows no period that a module's patches might share. The ends catch the longest lags.
    inner = 2 + torch.randperm(max(0, steps - 3), generator=seeds.generator(0, "cuts"))[: count - 2]
    cuts = torch.cat([torch.tensor([1, steps - 1]), inner])
    found = [site for some in cuts.split(_CUTS_AT_ONCE) for site in _changed_before(runner, some, steps, weights)]
    return list(dict.fromkeys(found))


def _changed_before(runner: Runner, cuts: Tensor, steps: int, weights: dict[str, Tensor]) -> list[str]:
    x = runner.trial(len(cuts), steps)
    earlier = (torch.arange(steps) < cuts[:, None]).to(x.device)
    changed = torch.where(earlier[..., None], x, runner.trial(len(cuts), steps, "other"))
    (before, seen_before), (after, seen_after) = (runner.record(side, weights) for side in (x, changed))
    if (_moved(before, after, True) & earlier).any():
        raise InputError(
            "The module's predictions depend on later steps, or will once it has learned, which leaks the answer. Make "
            "it causal. If its outputs are the steps after the window, give `output=lambda ahead: ahead[:, 0]`."
        )
    leaking = []
    for name, spec in runner.sites.items():
        before, after = (seen[name][0].movedim(spec.token_axis, 1) for seen in (seen_before, seen_after))
        if (_moved(before, after) & earlier).any():
            leaking.append(name)
    return leaking


class _Roundings(TorchFunctionMode):
    """Collects the tensors that are rounded or made into integers. A gradient misses their effect."""

    def __init__(self) -> None:
        super().__init__()
        self.tensors: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        is_integer = isinstance(result, Tensor) and result.dtype in (torch.int64, torch.int32)
        if name in _ROUNDINGS or (name in _TO_INTEGERS and is_integer):
            self.tensors += [given for given in args if isinstance(given, Tensor) and given.requires_grad]
        return result


def _reached(ends: list[Tensor], nudges: dict[str, Tensor]) -> set[str]:
    """The sites that a gradient reaches from any of these tensors."""
    ends = [end for end in ends if end.requires_grad]
    if not ends:
        return set()
    rng = seeds.generator(0, "directions")
    directions = [torch.randn(end.shape, generator=rng).to(end) for end in ends]
    found = torch.autograd.grad(ends, list(nudges.values()), directions, retain_graph=True, allow_unused=True)
    return {name for name, gradient in zip(nudges, found, strict=True) if gradient is not None and gradient.any()}


def _shaken(seen: Tensor, label: int = 0) -> Tensor:
    noise = torch.randn(seen.shape, generator=seeds.generator(label, "shake")).to(seen)
    return noise * (1 + seen.nan_to_num(0, 0, 0).abs().mean())


def sites_without_gradients(runner: Runner, steps: int, weights: dict[str, Tensor]) -> set[str]:
    """Those whose effect on the prediction passes, in whole or in part, through something that has no gradient."""
    x = runner.trial(ROWS, steps)
    nudges = {}

    def nudged(name: str, seen: Tensor) -> Tensor:
        nudges[name] = torch.zeros_like(seen, requires_grad=True)
        return seen + nudges[name]

    try:
        with torch.enable_grad(), _Roundings() as roundings:
            own = runner(nudged(INPUT, x), {name: partial(nudged, name) for name in runner.taps}, weights).mean
        reached = _reached([own], nudges)
        lost = _reached(roundings.tensors, nudges)
    except RuntimeError:
        # It leaves PyTorch, say for NumPy, or has a step whose derivative is not written.
        return {INPUT, *runner.taps}
    # With no gradient, a site either has no effect, which is a true zero, or has one that gradients miss.
    with torch.no_grad():
        for name in {INPUT, *runner.taps} - reached - lost:
            other = runner.trial(ROWS, steps, "other") if name == INPUT else x
            if _moved(own.detach(), runner(other, {name: _shaken}, weights).mean).any():
                lost.add(name)
    return lost


@torch.no_grad()
def is_read_linearly(runner: Runner, site: str, steps: int, weights: dict[str, Tensor], next_step: int | None) -> bool:
    """Whether each prediction is an affine function of this site's value at its own step, and of no other's."""
    x = runner.trial(ROWS, steps)

    def predicted(share: float, earlier: int) -> Tensor:
        def replaced(seen: Tensor) -> Tensor:
            last = torch.lerp(_shaken(seen, 0), _shaken(seen, 1), share)
            return torch.cat([_shaken(seen, earlier)[:, :-1], last[:, -1:]], 1)

        return runner(x, {site: replaced}, weights).mean[:, -1 if next_step is None else next_step]

    first = predicted(0, earlier=2)
    second = predicted(1, earlier=3)
    between = predicted(0.3, earlier=4)
    tolerance = 1e-4 * (first - second).abs().amax(0) + 8 * torch.finfo(first.dtype).eps * first.abs().amax(0)
    return bool(((torch.lerp(first, second, 0.3) - between).abs() <= tolerance).all() and (first != second).any())
