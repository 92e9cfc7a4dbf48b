"""Branches of a wrapped module's run, in which its Hugging Face backbone computes only some tokens."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import einops
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from interp_physics.models.adapters.backbones import FINAL
from interp_physics.models.adapters.branch_attention import QUERIES_AT_ONCE, BranchAttention
from interp_physics.models.branching import BranchingReplay, Past, Tokens
from interp_physics.models.inputs import Inputs
from interp_physics.models.patterns import under_mode
from interp_physics.models.skipping import standing_in
from interp_physics.models.taps import tapping

if TYPE_CHECKING:
    from interp_physics.models.adapters.wrapped import Wrapped

_EMBEDDING = "hook_embed"
_ROUNDING = 1e-4


class _Cache:
    """As much of transformers's `Cache` as attention calls, when it is given the positions and the mask."""

    def __init__(self, past: Sequence[Past]) -> None:
        self.past = past

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any) -> tuple[Tensor, Tensor]:
        return self.past[layer](keys, values)


def _agree(found: Tensor, kept: Tensor) -> bool:
    return bool(((found - kept).abs() <= _ROUNDING * kept.abs().mean()).all())


def has_own_hooks(network: nn.Module) -> bool:
    """Such a hook may index positions. Those by which transformers records its outputs do not."""
    parts = network.modules()
    hooks = [hook for part in parts for hook in (*part._forward_hooks.values(), *part._forward_pre_hooks.values())]
    return any(not str(getattr(hook, "__module__", "")).startswith("transformers.") for hook in hooks)


class BackboneReplay(BranchingReplay):
    """The backbone is called directly, and the head is stood in for by its matrix.

    The module may give the backbone a mask or positions of its own, or read its inner layers. So the shortcut first
    has to repeat the kept run, and where it does not, each branch is a whole pass.
    """

    model: "Wrapped"

    def __init__(self, model: "Wrapped", inputs: Inputs, sites: Sequence[str]) -> None:
        super().__init__(model, inputs, sites, also=[_EMBEDDING, FINAL])
        self.keys_values = {}
        self.inner = set(model.backbone.blocks.modules())
        self.final = self.activations[FINAL][:, -1:]
        if model.backbone.has_fused_attention:
            # There a token pays only for the keys near its own branch, so wide passes waste little.
            self.tokens_worth_a_pass = 3072
            self.widest = 512

    @cached_property
    @torch.no_grad()
    def repeats(self) -> bool:
        """Finding out also gives the head's matrix and the keys and values, which only a branch needs."""
        with standing_in(dict.fromkeys(self.blocks, lambda stream, *_, **__: torch.zeros_like(stream))):
            edits = {self.block_inputs[0]: torch.zeros_like}
            prediction, _, self.head = self.model.head_matrix(self.inputs, edits, self.activations[FINAL])
        return torch.equal(prediction.double(), self.prediction) and self._record_keys_and_values()

    def _record_keys_and_values(self) -> bool:
        """As attention reads them, which is after any rotation. It returns whether the pass gave the kept output."""

        def record(layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
            self.keys_values[layer] = keys.contiguous(), values.contiguous()
            return keys, values

        steps = self.inputs.steps
        positions = torch.arange(steps, device=self.final.device)
        mask = self.final.new_full((steps, steps), -math.inf).triu(1)
        past = [partial(record, layer) for layer in range(len(self.blocks))]
        with self._skipping(self.first_block, positions):
            return _agree(
                self._outputs(Tokens(positions, mask, steps, past, torch.zeros_like(positions))),
                self.activations[FINAL],
            )

    def branches(self, site: str, spans: Sequence[range], values: Tensor) -> Tensor:
        with self.model.runner.running(self.final), self.model.backbone.quickened():
            return super().branches(site, spans, values)

    def _can_branch(self, site: str) -> bool:
        if not self.repeats or site not in self.model.runner.taps:
            return False
        if site in self.model.backbone.taps:
            return self.model.sites[site].role != "pattern"
        return self.model.runner.taps[site].module in self.inner and self.activations[site].ndim == 3

    def _predictions(self, tokens: Tokens) -> Tensor:
        change = (self._outputs(tokens) - self.final).double()
        return self.prediction[:, None] + einops.einsum(change, self.head.double(), "b n d, c b d -> b n c")

    def _outputs(self, tokens: Tokens) -> Float[Tensor, "batch output feature"]:
        model = self.model
        embedded = self.activations[_EMBEDDING][:, tokens.positions]
        assert isinstance(tokens.positions, Tensor)
        visits = {name: partial(model.tap, name) for name in model.runner.taps if model.hook_dict[name].hooked}
        with tapping(model.runner.taps, model.sites, visits, len(embedded)), self._sparing(tokens):
            returned = model.backbone.network(
                inputs_embeds=embedded,
                position_ids=tokens.positions[None],
                attention_mask=tokens.mask.to(embedded.dtype)[None, None],
                past_key_values=_Cache(tokens.past),
                use_cache=False,
                return_dict=True,
            )
        return returned.last_hidden_state[:, -tokens.outputs :]

    @contextmanager
    def _sparing(self, tokens: Tokens) -> Iterator[None]:
        """Attention leaves out hidden keys. In the last block, unwanted tokens serve only as keys and values."""
        unwanted = len(tokens.mask) - tokens.outputs
        mixer = self.model.backbone.family.mixer
        *earlier, last = self.blocks
        with ExitStack() as stack:
            if tokens.outputs > 1 and len(tokens.mask) > QUERIES_AT_ONCE:
                by_branch = BranchAttention(tokens, unwanted=0)
                for block in earlier:
                    under_mode(stack, block.get_submodule(mixer), by_branch)
            if len(tokens.mask) > 1:
                under_mode(stack, last.get_submodule(mixer), BranchAttention(tokens, unwanted))
            if unwanted:
                mlp = last.get_submodule("mlp")
                stack.enter_context(mlp.register_forward_pre_hook(lambda _, given: given[0][:, unwanted:].clone()))
                stack.enter_context(mlp.register_forward_hook(lambda _, __, out: F.pad(out, (0, 0, unwanted, 0))))
            yield
