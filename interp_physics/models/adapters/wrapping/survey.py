"""Everything that `wrap` learns of a module by running it."""

import copy
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor, nn

from interp_physics.errors import InputError
from interp_physics.models.adapters.backbones import FINAL, Backbone, backbone_of
from interp_physics.models.adapters.wrapping import checks, names
from interp_physics.models.adapters.wrapping.layouts import Trials
from interp_physics.models.adapters.wrapping.runner import ROWS, Runner
from interp_physics.models.capabilities import Capability
from interp_physics.models.forecasts import Forecast
from interp_physics.models.model import INPUT
from interp_physics.models.residual import ResidualGraph
from interp_physics.models.sites import STEPS, TOKENS, SiteSpec
from interp_physics.models.skipping import BlockOutputs

WHOLE_WINDOW = "window"
"""The stream of a site that has one value for the whole window."""
_RAW = SiteSpec(axes="batch token ...")


@dataclass(frozen=True)
class Survey:
    window: int
    length: int
    """A number of steps that the module takes, and no less than the window."""
    next_step: int | None
    """Which of the module's outputs follows the window. None where it has one for each step."""
    sites: dict[str, SiteSpec]
    chosen: list[str]
    """The sites that analyses take by default, unless that is left to a backbone's roles."""
    backbone: str | None
    """The name of the submodule that is one."""
    capabilities: frozenset[Capability]
    skips_blocks: bool
    """Whether the backbone's blocks give the module nothing but their outputs."""


def _next_step(runner: Runner, length: int, fewer: int | None, weights: dict[str, Tensor]) -> int | None:
    lengths = [length] if fewer is None else [length, fewer]
    counts = [runner(runner.trial(ROWS, steps)).mean.shape[1] for steps in lengths]
    if counts == lengths:
        return None
    # Outputs for the window's last steps end with the one that is wanted. Those for later steps start with it.
    if len(set(counts)) > 1 or checks.only_last_output_follows(runner, length, weights):
        return -1
    return 0


def _is_whole(backbone: Backbone, runner: Runner, length: int) -> bool:
    """Whether it runs once, with a token for each step, and its terms add up as its family's do."""
    trial = copy.copy(runner)
    trial.taps = backbone.taps
    trial.sites = backbone.sites
    try:
        seen = trial.record(runner.trial(ROWS, length))[1]
    except (RuntimeError, IndexError):
        return False
    for name, spec in backbone.sites.items():
        if len(seen[name]) != 1 or (len(seen[name][0]), seen[name][0].shape[spec.token_axis]) != (ROWS, length):
            return False
    graph = ResidualGraph(backbone.sites)
    final = seen[graph.final][0]
    total = torch.stack([seen[term][0].to(final) for term in graph.terms(graph.final)]).sum(0)
    return bool((total - final).abs().max() <= 0.02 * final.abs().max())


def _skips_blocks(backbone: Backbone, runner: Runner, length: int, weights: dict[str, Tensor]) -> bool:
    x = runner.trial(ROWS, length)
    try:
        with BlockOutputs().reused(backbone.blocks):
            computed, skipped = (runner(x, weights=weights).mean for _ in range(2))
    except (RuntimeError, IndexError, TypeError, AttributeError):
        # It reads what a skipped block leaves out, such as its attention pattern.
        return False
    return torch.equal(computed, skipped)


def _find_backbone(runner: Runner, length: int) -> tuple[str | None, Backbone | None]:
    found = {name: backbone_of(part) for name, part in names.submodules(runner.module).items()}
    whole = [(name, one) for name, one in found.items() if one is not None and _is_whole(one, runner, length)]
    return whole[0] if len(whole) == 1 else (None, None)


def _lay_out(runner: Runner, trials: Trials, causal: bool, backbone: Backbone | None) -> dict[str, InputError]:
    """Give each of the runner's submodule taps its layout. Those that can have none are dropped, and returned."""
    refused = {}
    for name, tap in list(runner.taps.items()):
        if backbone is not None and name in backbone.taps:
            continue
        try:
            runner.taps[name] = laid = trials.layout(name, tap)
            if causal and laid.token_axis is None:
                raise InputError(f"Submodule {name!r} has one value for the whole window, and none for each step.")
            runner.sites[name] = replace(_RAW, stream=WHOLE_WINDOW if laid.token_axis is None else TOKENS)
        except InputError as refusal:
            refused[name] = refusal
            del runner.taps[name], runner.sites[name]
    return refused


def looks_ahead(site: str) -> InputError:
    return InputError(f"The activations at {site!r} depend on later steps, so a probe there would see the answer.")


def _capabilities(
    runner: Runner, length: int, weights: dict[str, Tensor], next_step: int | None, backbone: bool
) -> set[Capability]:
    found: set[Capability] = {"causal"} if next_step is None else set()
    with torch.enable_grad():
        # The weights are unfrozen for the trial, since their owner may do that later.
        unfrozen = {
            name: own.detach().requires_grad_()
            for name, own in runner.module.named_parameters()
            if own.is_floating_point()
        }
        try:
            forecast = runner(runner.trial(ROWS, length), weights=unfrozen)
            if forecast.loss(forecast.mean.detach()).requires_grad:
                found.add("trainable")
        except RuntimeError:
            with torch.no_grad():
                forecast = runner(runner.trial(ROWS, length))
    if type(forecast) is not Forecast:
        found.add("distribution")
    if backbone:
        found.add("residual graph")
        if checks.is_read_linearly(runner, FINAL, length, weights, next_step):
            found.add("linear read-out")
    return found


@torch.inference_mode(False)
@torch.no_grad()
def survey(runner: Runner, patterns: Sequence[str] | None, window: int, may_shrink: bool) -> Survey:
    """It also gives the runner its taps. A glob leaves out what cannot be a site; a name is refused for it."""
    length = runner.find_length(window, may_shrink)
    fewer = next((steps for steps in (length - 1, length - 2, length // 2) if steps > 1 and runner.takes(steps)), None)
    weights = checks.woken(runner)
    next_step = _next_step(runner, length, fewer, weights)
    causal = next_step is None
    if length > window and not causal:
        raise InputError(f"The module reads {length} steps at once, and the window has at most {window}.")
    checks.check_rows(runner, length, weights)

    parts = names.submodules(runner.module)
    place, backbone = _find_backbone(runner, length)
    known = {} if backbone is None else backbone.taps
    picked = names.matches(parts, patterns or [], known)
    wanted = [name for found in picked.values() for name in found]
    if patterns is None and backbone is None:
        wanted = _usual_sites(runner, length)
    runner.taps = {name: names.tap_named(parts, name) for name in wanted if name not in known} | known
    runner.sites = dict.fromkeys(runner.taps, _RAW) | ({} if backbone is None else backbone.sites)

    trials = Trials(runner, length, fewer, weights)
    refused = _lay_out(runner, trials, causal, backbone)
    for name in checks.sites_looking_ahead(runner, length, weights) if causal else ():
        if name in known:
            raise looks_ahead(name)
        refused[name] = looks_ahead(name)
        del runner.taps[name], runner.sites[name]
    for found in picked.values():
        if refused.keys() >= set(found):
            raise refused[found[0]]

    lost = checks.sites_without_gradients(runner, length, weights)
    sites = {INPUT: SiteSpec("input", stream=STEPS)}
    sites |= {name: runner.sites[name] for name in trials.plain if name in runner.sites}
    sites = {name: replace(spec, differentiable=name not in lost) for name, spec in sites.items()}
    capabilities = _capabilities(runner, length, weights, next_step, backbone is not None)
    if sites.keys() - lost:
        capabilities.add("differentiable")
    if FINAL in lost:
        capabilities.discard("linear read-out")
    skips_blocks = backbone is not None and _skips_blocks(backbone, runner, length, weights)
    # Only kernels that show their pattern take any mask.
    if skips_blocks and "linear read-out" in capabilities and any(spec.role == "pattern" for spec in sites.values()):
        capabilities.add("replayable")
    chosen = [name for name in sites if name in wanted]
    if patterns is None and len(chosen) > 1 and _is_head(parts.get(chosen[-1]), runner):
        chosen.pop()
    return Survey(min(window, length), length, next_step, sites, chosen, place, frozenset(capabilities), skips_blocks)


def _usual_sites(runner: Runner, length: int) -> list[str]:
    """The module's layers. One that runs in a loop is no site, so what the next layer reads stands in for it."""
    parts = names.submodules(runner.module)
    layers = names.usual(runner.module)
    calls: list[str] = []
    with ExitStack() as stack:
        for name in layers:
            stack.enter_context(parts[name].register_forward_pre_hook(lambda *_, name=name: calls.append(name)))
        runner(runner.trial(ROWS, length))
    counts = Counter(calls)
    looped = {name for name in layers if counts[name] > 1 and any(True for _ in parts[name].parameters())}
    readers = [later for earlier, later in pairwise(calls) if earlier in looped and counts[later] == 1]
    return [*layers, *(name + names.INPUT_SUFFIX for name in readers)]


def _is_head(layer: nn.Module | None, runner: Runner) -> bool:
    """Its output is the prediction, in which a probe would find nothing about the inside."""
    return getattr(layer, "out_features", None) == len(runner.world.position_columns)


@torch.no_grad()
def on_other_module(runner: Runner, found: Survey, module: nn.Module) -> Runner:
    """A runner for another module of the same architecture, with no new survey."""
    other = copy.copy(runner)
    other.module = module
    other.learning = False
    parts = names.submodules(module)
    try:
        backbone = None if found.backbone is None else backbone_of(parts[found.backbone])
        known = {} if backbone is None else backbone.taps
        other.taps = {
            name: known.get(name) or replace(tap, module=names.tap_named(parts, name).module)
            for name, tap in runner.taps.items()
        }
    except KeyError as missing:
        raise InputError(f"The untrained module has no submodule {missing}.") from None
    x = runner.trial(1, found.length)
    own, theirs = (one.record(x)[1] for one in (runner, other))
    for name in runner.taps:
        if [seen.shape for seen in own[name]] != [seen.shape for seen in theirs[name]]:
            raise InputError(f"The untrained module is not built as the wrapped one is: they differ at {name!r}.")
    return other
