"""A model that is built from a config: what it reads and what it writes. Subclasses supply what lies between."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from interp_physics import seeds
from interp_physics.errors import InputError
from interp_physics.models.capabilities import Capability
from interp_physics.models.forecasts import Binned, Bins, Forecast
from interp_physics.models.hooks import Site
from interp_physics.models.model import INPUT, Model
from interp_physics.models.native.config import ModelConfig
from interp_physics.models.native.gnn import GraphNetwork
from interp_physics.models.sites import STEPS, SiteSpec
from interp_physics.worlds.base import World

_STEP_SHARE = 0.2
"""A residual output is in fifths of a typical step, so that an optimiser's step disturbs it little."""
_BINNED_SPREADS = 4
"""Bins reach this many spreads either side of the centre: from −4 to 4 for the published orbits."""


class Network(Model):
    centre: Tensor
    spread: Tensor
    step: Tensor

    def __init__(self, config: ModelConfig, world: World, seed: int = 0, gnn: GraphNetwork | None = None) -> None:
        if config.uses_gnn and (gnn is None or gnn.config != config.gnn):
            raise InputError("This variant needs a GNN that was built from its own `gnn` config.")
        sites = {INPUT: SiteSpec("input", stream=STEPS, differentiable=not config.bins)}
        super().__init__(world, config.window_in(world), sites, self._capabilities(config), seed)
        self.config = config
        self.gnn = gnn.requires_grad_(False) if gnn is not None and config.uses_gnn else None
        for name, sizes in vars(world.units()).items():
            self.register_buffer(name, torch.tensor(sizes, dtype=torch.float32), persistent=not world.natural_units)
        with seeds.isolated(seed):
            self._build()
        self._initialise()
        self.setup()
        self.eval()

    @classmethod
    def _capabilities(cls, config: ModelConfig) -> list[Capability]:
        capabilities: list[Capability] = ["causal", "re-initialisable", "differentiable", "trainable", "storable"]
        return [*capabilities, "distribution", "bin embeddings"] if config.bins else capabilities

    @abstractmethod
    def _build(self) -> None: ...

    def setup(self) -> None:
        """The sites are the submodules that are hook points, in the order in which they were built."""
        points = {name: module for name, module in self.named_modules() if isinstance(module, Site)}
        for name, point in points.items():
            if name.startswith("blocks."):
                point.spec = replace(point.spec, layer=int(name.split(".")[1]))
        self.register_sites(points)

    @property
    def _angle_columns(self) -> tuple[int, ...]:
        """Those whose sine and cosine join a token, so that a law learned in one turn holds in the next."""
        config = self.config
        return () if config.bins or config.pixels or config.inputs == "differences" else self.world.angle_columns

    def _build_embedding(self) -> None:
        config = self.config
        world = self.world
        width = world.d_observation * (config.bins or 1)
        if config.inputs == "both":
            width += len(world.position_columns)
        width += 2 * len(self._angle_columns)
        if config.pixels:
            frame = world.render(torch.zeros(world.d_observation), config.pixels)
            width = 4 * config.d_model
            self.hook_frames = Site(axes="batch token channel row column", label="frames")
            self.encoder = nn.Linear(frame.numel(), width)
        self.embed = nn.Linear(width, config.d_model)
        self.hook_embed = Site("embedding")

    def _build_unembedding(self) -> None:
        self.unembed = nn.Linear(self.config.d_model, len(self.world.position_columns) * (self.config.bins or 1))

    @torch.no_grad()
    def _initialise(self) -> None:
        """Each weight has its own stream, so variants of one seed start alike in all that they share."""
        for name, weight in self.own_parameters():
            if (std := self._starting_std(name, weight)) is not None:
                weight.normal_(0, std, generator=seeds.generator(self.seed, name))

    def _starting_std(self, name: str, weight: Tensor) -> float | None:
        """None leaves a weight as it was built."""
        if name in ("embed.weight", "enrich.weight", "W_pos"):
            return self.config.embed_std
        if weight.ndim == 2:
            return 0.02 / math.sqrt(2 * self.config.n_layers) if name.endswith(".out.weight") else 0.02
        return 0.0 if name.endswith(".bias") else None

    def _bins(self, centre: Tensor, spread: Tensor) -> Bins:
        assert self.config.bins is not None
        return Bins(centre - _BINNED_SPREADS * spread, centre + _BINNED_SPREADS * spread, self.config.bins)

    def bin_embeddings(self) -> tuple[Bins, Tensor]:
        bins = self._bins(self.centre, self.spread)
        return bins, self.embed.weight.T.unflatten(0, (-1, bins.count))

    def read(self, x: Tensor, at: slice | Tensor) -> Tensor:
        """The token embeddings at some positions of a window."""
        config = self.config
        world = self.world
        if config.bins:
            bins, tables = self.bin_embeddings()
            columns = zip(bins.index(x[:, at]).unbind(-1), tables, strict=True)
            return self.hook_embed(sum((F.embedding(index, table) for index, table in columns), self.embed.bias))
        if config.pixels:
            frames = self.hook_frames(world.render(x[:, at], config.pixels))
            features = F.silu(self.encoder(frames.flatten(2))).to(x.dtype)
        else:
            features = x[:, at] if world.natural_units else (x[:, at] - self.centre) / self.spread
        if config.inputs != "positions":
            moves = world.moves(x)[:, at] / self.step
            if config.inputs == "differences":
                others = [column for column in range(x.shape[-1]) if column not in world.position_columns]
                beside = [features[..., column, None] for column in others]
            else:
                beside = [features]
            features = torch.cat([moves, *beside], -1)
        if self._angle_columns:
            angles = [x[:, at, column, None] for column in self._angle_columns]
            features = torch.cat([features, *map(torch.sin, angles), *map(torch.cos, angles)], -1)
        # bf16 cannot hold a coordinate, so the maps in and out stay in full precision.
        with torch.autocast(x.device.type, enabled=False):
            return self.hook_embed(self.embed(features))

    def output_frame(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        """A prediction is origin + scale · output, with an origin for each step of the window."""
        config = self.config
        world = self.world
        if config.bottleneck:
            typical = 1 if world.natural_units else self.step
            return world.positions(x) + world.moves(x), config.bottleneck_unit(world) * typical
        if config.residual_output:
            return world.positions(x), _STEP_SHARE * self.step
        return world.positions(self.centre).expand(1, x.shape[1], -1), world.positions(self.spread)

    def write(self, output: Tensor, x: Tensor, at: slice | Tensor) -> Tensor:
        """Positions, or logits for a model of bins, from the outputs of the last tokens at some positions."""
        config = self.config
        if config.bins or (self.world.natural_units and not (config.bottleneck or config.residual_output)):
            return output
        origin, scale = self.output_frame(x)
        return origin[:, at][:, -output.shape[1] :] + scale * output

    def as_forecast(self, written: Tensor) -> Forecast:
        if not self.config.bins:
            return Forecast(written)
        bins = self._bins(self.world.positions(self.centre), self.world.positions(self.spread))
        return Binned(written.unflatten(-1, (-1, bins.count)), bins)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"model": self.config.model_dump(mode="json")}

    def reinitialised(self, seed: int) -> Self:
        """It reads what this model reads. Imported weights have their own scales, and no sine or cosine."""
        fresh = type(self)(self.config, self.world, self.seed + seed, self.gnn).to(self.centre)
        for name in ("centre", "spread", "step"):
            fresh.get_buffer(name).copy_(self.get_buffer(name))
        waves = slice(self.embed.in_features - 2 * len(self._angle_columns), None)
        if not self.embed.weight[:, waves].any():
            fresh.embed.weight.data[:, waves] = 0
        return fresh

    @property
    def first_trained_position(self) -> int:
        if self.recipe is None and self.config.trained_at == "last":
            return self.window - 1
        return super().first_trained_position

    def own_parameters(self) -> Iterator[tuple[str, nn.Parameter]]:
        """Every weight but the GNN's."""
        return ((name, weight) for name, weight in self.named_parameters() if not name.startswith("gnn."))

    @property
    def matrices(self) -> set[str]:
        return {name for name, weight in self.own_parameters() if name.startswith("blocks.") and weight.ndim == 2}
