"""Chronos forecasters. Each column is a channel: a series that is standardised over the window, and cut in patches."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import einops
import torch
from chronos import Chronos2Model
from chronos.chronos_bolt import ChronosBoltModelForForecasting
from jaxtyping import Float
from torch import Tensor

from interp_physics.errors import InputError, Unsupported
from interp_physics.models.adapters.foreign import Pretrained, chosen_window, positions_first
from interp_physics.models.adapters.hub import Source
from interp_physics.models.forecasts import Forecast, Quantiles
from interp_physics.models.inputs import Inputs, Spans
from interp_physics.models.pass_size import Size
from interp_physics.models.sites import Role, SiteSpec
from interp_physics.models.taps import Tap, tapped
from interp_physics.worlds.base import World

SCALING = "hook_scaling"
"""Each channel's mean and standard deviation. They go round the network, which never sees them."""
_AXES = "batch channel token feature"
_LAYOUT = "(batch channel) token feature"


class _Sites:
    """Sites and their taps, gathered in the order of a pass."""

    def __init__(self) -> None:
        self.specs = {SCALING: SiteSpec(axes=_AXES, stream="scaling", label="mean and spread")}
        self.taps: dict[str, Tap] = {}
        self.prefix = ""
        self.stream = ""
        self.layer: int | None = None

    def add(self, name: str, role: Role, tap: Tap, axes: str = _AXES, **details: Any) -> None:
        self.specs[self.prefix + name] = SiteSpec(role, self.layer, axes, self.stream, **details)
        self.taps[self.prefix + name] = replace(tap, layout=tap.layout or _LAYOUT)

    def add_stack(self, stream: str, first_block: Any) -> None:
        self.prefix = f"{stream}."
        self.stream = stream
        self.layer = None
        self.add("hook_embed", "embedding", Tap(first_block, "input"))

    def start_block(self, index: int, layers_before: int = 0) -> None:
        self.prefix = f"{self.stream}.blocks.{index}."
        self.layer = layers_before + index

    def add_attention(
        self, name: str, role: Role, norm: Any, attention: Any, keys: str | None, layout: str = _LAYOUT
    ) -> None:
        """`keys` is the stream that it looks along. Without one, it has no pattern worth a site."""
        self.add(f"hook_{name}_in", "reader", Tap(norm, "input", layout=layout), label=name)
        kind = name.replace("attn", "attention").replace("_", "-")
        if keys is not None:
            pattern = Tap(attention, "pattern", layout="(batch channel) head token key")
            axes = "batch channel head token key"
            self.add(f"{name}.hook_pattern", "pattern", pattern, axes, key_stream=keys, label=kind)
        heads = Tap(
            attention.o, "input", layout=layout.replace("feature", "(head feature)"), sizes={"head": attention.n_heads}
        )
        self.add(f"{name}.hook_z", "heads", heads, "batch channel token head feature", label=f"{kind} heads")
        self.add(f"hook_{name}_out", role, Tap(attention.o, layout=layout), label=f"{kind} output")

    def end_block(self, feed_forward: Any, mlp: Any) -> None:
        self.add("hook_mlp_in", "reader", Tap(feed_forward.layer_norm, "input"), label="MLP")
        self.add("hook_mlp_out", "MLP output", Tap(mlp))
        self.add("hook_resid_post", "block output", Tap(feed_forward))


class Chronos(Pretrained):
    """The prediction is the median of the first step ahead."""

    kind: ClassVar[Any]
    coupling: ClassVar[str]

    def __init__(self, network: Any, name: str, world: World, window: int) -> None:
        sites = self.sites_in(network)
        super().__init__(network, name, world, window, sites.specs, ["differentiable", "residual graph"])
        self.taps = sites.taps
        self.remarks = (
            f"The model reads the last {window} steps in patches of {network.chronos_config.input_patch_size}. Its "
            "prediction is the median of its forecast for the next step.",
            "A rollout feeds each prediction back in, which can drift far more than the model's own forecast of many "
            "steps at once.",
            self.coupling,
            f"Each channel's mean and standard deviation ({SCALING}) go round the network. So its other sites hold "
            "the shape of the motion, and not its place or its size.",
        )

    @classmethod
    def load(cls, source: Source, world: World, window: int | None = None, **options: Any) -> Self:
        for option in options:
            raise InputError(f"`{option}=` is for language models. {source.name} reads numbers as they are.")
        network = source.network(cls.kind, source.folder())
        config = network.chronos_config
        if config.input_patch_size != config.input_patch_stride or 0.5 not in config.quantiles:
            raise Unsupported(f"{source.name} has patches that overlap or no median, which is not supported.")
        window = chosen_window(window, world.steps - 1, config.context_length, source.name)
        return cls(network, source.name, world, window)

    @staticmethod
    @abstractmethod
    def sites_in(network: Any) -> _Sites: ...

    @property
    @abstractmethod
    def channels(self) -> list[int]:
        """The columns that it reads, positions first."""

    @abstractmethod
    def streams(self, patches: Spans) -> dict[str, Spans]: ...

    @abstractmethod
    def quantiles(self, series: Float[Tensor, "series step"]) -> Float[Tensor, "series level horizon"]: ...

    def reinitialised(self, seed: int) -> Self:
        return type(self)(self.fresh_network(seed), self.source_name, self.world, self.window)

    @property
    def probe_sites(self) -> list[str]:
        return [SCALING, self.sites_of("embedding")[0], *self.residual_sites]

    @property
    def term_sites(self) -> list[str]:
        return [SCALING, *super().term_sites]

    @cached_property
    def size(self) -> Size:
        of_one = Size.of(self)
        return replace(of_one, tokens_a_step=of_one.tokens_a_step * len(self.channels))

    def tokenise(self, inputs: Inputs) -> Inputs:
        config = self.network.chronos_config
        patches = Spans.patches(inputs.steps, config.input_patch_size, after=int(config.use_reg_token))
        series = inputs.observations[..., self.channels].mT
        return inputs.tokenised(series, scaling=Spans.last_step(inputs.steps), **self.streams(patches))

    def forecast(self, inputs: Inputs) -> Forecast:
        # The network standardises too, but in float32, whose squares overflow or vanish in some units.
        series = inputs.tokens.double()
        mean = series.mean(-1, keepdim=True)
        variance = (series - mean).square().mean(-1, keepdim=True)
        varies = series.amax(-1, keepdim=True) > series.amin(-1, keepdim=True)
        deviation = variance.where(varies, 1).sqrt()
        standardised = ((series - mean) / deviation).where(varies, 0)
        scaling = self.tap(SCALING, torch.stack([mean, deviation * varies], -1).to(self.dtype))

        with tapped(self, self.taps, len(inputs)):
            ahead = self.quantiles(standardised.flatten(0, 1).to(self.dtype))[..., 0]
        ahead = einops.rearrange(ahead, "(batch channel) level -> batch channel level", batch=len(inputs))
        values = scaling[..., 0] + scaling[..., 1] * ahead
        values = inputs.wanted(values[:, None, : len(self.world.position_columns)])
        levels = self.network.chronos_config.quantiles
        return Quantiles(values[..., levels.index(0.5)], values, values.new_tensor(levels))


class Bolt(Chronos):
    """An encoder reads one channel's patches, and a decoder of one token forecasts it. Channels never meet."""

    kind = ChronosBoltModelForForecasting
    coupling = "Each coordinate is a channel that is forecast alone, so no law that couples them can be followed."

    @staticmethod
    def sites_in(network: Any) -> _Sites:
        sites = _Sites()
        for stream, layers_before in {"encoder": 0, "decoder": len(network.encoder.block)}.items():
            blocks = getattr(network, stream).block
            sites.add_stack(stream, blocks[0])
            for index, block in enumerate(blocks):
                sites.start_block(index, layers_before)
                # The decoder's one token can attend only to itself.
                keys = "encoder" if stream == "encoder" else None
                own, *across, feed_forward = block.layer
                sites.add_attention("attn", "attention output", own.layer_norm, own.SelfAttention, keys)
                for layer in across:
                    sites.add_attention(
                        "cross_attn", "cross-attention output", layer.layer_norm, layer.EncDecAttention, "encoder"
                    )
                sites.end_block(feed_forward, feed_forward.DenseReluDense)
        return sites

    @property
    def channels(self) -> list[int]:
        return list(self.world.position_columns)

    def streams(self, patches: Spans) -> dict[str, Spans]:
        return {"encoder": patches, "decoder": Spans.last_step(len(patches.of_step))}

    def quantiles(self, series: Tensor) -> Tensor:
        return self.network(context=series).quantile_preds


class Chronos2(Chronos):
    """An encoder attends along time, then across a trajectory's channels. An empty last patch becomes the forecast."""

    kind = Chronos2Model
    coupling = "Each column is a channel, and the channels of one trajectory attend to one another."

    @staticmethod
    def sites_in(network: Any) -> _Sites:
        sites = _Sites()
        sites.add_stack("encoder", network.encoder.block[0])
        for index, block in enumerate(network.encoder.block):
            sites.start_block(index)
            time, group, feed_forward = block.layer
            sites.add_attention("attn", "attention output", time.layer_norm, time.self_attention, "encoder")
            across = "token (batch channel) feature"
            sites.add_attention("group_attn", "layer output", group.layer_norm, group.self_attention, None, across)
            sites.end_block(feed_forward, feed_forward.mlp)
        return sites

    @property
    def channels(self) -> list[int]:
        return positions_first(self.world)

    def streams(self, patches: Spans) -> dict[str, Spans]:
        """The tokens after the patches count with the last step, so that it is read where the forecast is."""
        *earlier, last = patches.of_step
        return {"encoder": Spans((*earlier, range(last.start, patches.count + 1)), patches.count + 1)}

    def quantiles(self, series: Tensor) -> Tensor:
        trajectories = torch.arange(len(series), device=series.device) // len(self.channels)
        return self.network(context=series, group_ids=trajectories).quantile_preds
