"""A variant is a config."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from interp_physics.errors import InputError, unknown
from interp_physics.settings import Settings
from interp_physics.worlds.base import World


class GraphConfig(Settings):
    """The size of a graph network, and what it is pre-trained on."""

    knows: Literal["force", "geometry", "contacts", "nothing", "random-features"] = "force"
    """What it is pre-trained on. "nothing" leaves it untrained; "random-features" replaces it with cosines."""
    steps: int = Field(default=2000, ge=1, le=10_000_000)
    """Steps of pre-training."""
    d_hidden: int = Field(default=128, ge=2, le=1024)
    """Width of the node and edge embeddings."""
    d_triplet: int = Field(default=8, ge=1, le=256)
    """Features of each triple of bodies."""
    d_attribute: int = Field(default=1, ge=1)
    """Numbers that describe a body besides its position."""
    rounds: int = Field(default=1, ge=1, le=16)
    """Rounds of message passing."""
    aggregation: Literal["max", "sum"] = "max"
    """How a node gathers its messages. Only a sum can add up the forces of several bodies."""
    smooth: bool = False
    """SiLU for ReLU, and edges as a direction and a log distance. It fits a force far more precisely."""
    readout: bool = False
    """Keep the linear read-out of force that pre-training fits. Enrichment then adds only those 2 numbers."""
    d_space: int = Field(default=2, ge=1)
    """Numbers in a body's position."""
    centred: bool = False
    """Bring each feature near 1 by the sizes seen in pre-training, and add a fixed node at the bodies' centre."""
    moves: bool = False
    """Tell it each body's last move too, as the last of its attributes. A force may depend on the velocity."""

    def suited_to(self, world: World) -> Self:
        """With the world's own choice for each field that is at its default."""
        usual = GraphConfig()
        return self.replace(**{k: v for k, v in world.gnn_options.items() if getattr(self, k) == getattr(usual, k)})


class ModelConfig(Settings):
    """The architecture of one of our models. `variant` gives the named ones."""

    context: int = Field(default=100, ge=1, le=10_000)
    """Steps that a prediction may look back on. The window is one less where that is the whole trajectory."""
    n_layers: int = Field(default=2, ge=1, le=32)
    n_heads: int = Field(default=1, ge=1)
    d_model: int = Field(default=32, ge=2, le=2048)
    enrichment: bool = False
    """Add a linear map of the planet's GNN embedding to each token."""
    enrichment_width: int | None = Field(default=None, ge=1, le=1024)
    """Squeeze that embedding to this many numbers first."""
    cross_attention: bool = False
    """After each block, let token t attend to the nodes and edges of graph t."""
    gate: Literal["learned", "held", "none"] = "learned"
    """Cross-attention is scaled by tanh of a gate, which is trained, or held at its start; or is not scaled."""
    gate_start: float = 0.0
    bottleneck: bool = False
    """Emit an acceleration a, and predict 2·x_t − x_{t−1} + a·dt²."""
    bottleneck_scale: float | None = Field(default=None, gt=0)
    """If set, this takes the place of `bottleneck_unit`'s own choice."""
    gnn: GraphConfig = GraphConfig()
    """The graph network that any injection reads."""
    architecture: Literal["transformer", "rnn", "lstm"] = "transformer"
    inputs: Literal["positions", "differences", "both"] = "positions"
    """What a token holds of the positions: x_t, x_t − x_{t−1}, or both."""
    pixels: int | None = Field(default=None, ge=4, le=128)
    """Read each step only as a rendered frame of this many pixels a side."""
    bins: int | None = Field(default=None, ge=2, le=16_384)
    """Read each number only as one of so many tokens, and give a probability for each token of each coordinate."""
    residual_output: bool = False
    """Add the output to the last position."""
    position_encoding: Literal["learned", "relative"] = "learned"
    """An embedding for each position, or a bias on each head's attention for each lag."""
    final_norm: bool = True
    """Without it, `ln_final` centres and does not rescale, which leaves a linear path from input to output."""
    activation: Literal["silu", "gelu"] = "silu"
    embed_std: float = Field(default=0.02, gt=0)
    """The starting size of the weights that write the first residual."""
    neuron_std: float = Field(default=0.02, gt=0)
    """The starting size of the weights into each MLP's neurons. At 0.02 the neurons start out nearly linear."""
    trained_at: Literal["every", "last"] = "every"
    """For imported weights: the positions of a window whose forecasts were trained."""

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.d_model % self.n_heads:
            raise InputError(f"d_model ({self.d_model}) must be a multiple of n_heads ({self.n_heads}).")
        if self.enrichment_width and not self.enrichment:
            raise InputError("enrichment_width needs a model with enrichment.")
        if (self.gate != "learned" or self.gate_start) and not self.cross_attention:
            raise InputError("gate and gate_start need a model with cross_attention.")
        if self.architecture != "transformer" and self.uses_gnn:
            raise InputError("Only a transformer takes a GNN.")
        if self.pixels and self.bins:
            raise InputError("Choose pixels or bins: each says what the model reads.")
        if (self.pixels or self.bins) and (self.uses_gnn or self.residual_output or self.inputs != "positions"):
            reads = "pixels" if self.pixels else "bins"
            raise InputError(f"A model that reads {reads} may not see coordinates by a GNN, `inputs` or its output.")
        if self.bottleneck and self.residual_output:
            raise InputError("Choose bottleneck or residual_output: each says what the output is added to.")
        return self

    def suited_to(self, world: World) -> Self:
        """The default context shrinks to a shorter world's length, and the GNN becomes that world's."""
        suited = self
        if self.context == ModelConfig().context:
            suited = suited.replace(context=min(self.context, world.steps))
        if self.uses_gnn:
            suited = suited.replace(gnn=self.gnn.suited_to(world))
        return suited

    def bottleneck_unit(self, world: World) -> float:
        """How far a bottleneck's output of 1 moves a prediction: in natural units, or else in typical steps."""
        if self.bottleneck_scale is not None:
            return self.bottleneck_scale
        if world.natural_units or world.is_built_in():
            return world.dt**2
        # The dt of a user's world may be a nanosecond or a year.
        return 0.25

    def window_in(self, world: World) -> int:
        if self.context > world.steps:
            raise InputError(f"Context {self.context} is longer than the world's {world.steps} steps.")
        return min(self.context, world.steps - 1)

    @property
    def weights(self) -> int:
        """Roughly how many the layers have."""
        return {"transformer": 12, "lstm": 8, "rnn": 2}[self.architecture] * self.n_layers * self.d_model**2

    @property
    def injections(self) -> list[str]:
        return [key for key in ("enrichment", "cross_attention", "bottleneck") if getattr(self, key)]

    @property
    def kind(self) -> str:
        """A short name for folders and legends."""
        if self.bins:
            return "tokenised"
        return "+".join(self.injections) or self.architecture.replace("transformer", "baseline")

    @property
    def uses_gnn(self) -> bool:
        return bool(self.injections)


_PRECISE: dict[str, Any] = {
    "residual_output": True,
    "position_encoding": "relative",
    "final_norm": False,
    "embed_std": 0.3,
}
_LAW_FINDER = ModelConfig(n_layers=3, n_heads=2, d_model=64, inputs="both", **_PRECISE)
_LAW_FINDER = _LAW_FINDER.replace(embed_std=1.0, neuron_std=0.08)
VARIANTS = {
    "baseline": ModelConfig(),
    "enrichment": ModelConfig(enrichment=True),
    "cross-attention": ModelConfig(cross_attention=True),
    "bottleneck": ModelConfig(bottleneck=True),
    "narrow-enrichment": ModelConfig(enrichment=True, enrichment_width=2),
    "rnn": ModelConfig(architecture="rnn", n_layers=4, embed_std=0.3),
    "lstm": ModelConfig(architecture="lstm", embed_std=0.3),
    "image": ModelConfig(pixels=24, n_heads=4, d_model=64, position_encoding="relative", embed_std=0.1),
    "tokenised": ModelConfig(bins=128, n_layers=3, n_heads=2, d_model=64),
    "kepler-best": ModelConfig(n_layers=4, n_heads=4, d_model=96, embed_std=0.2),
    "balls-best": ModelConfig(n_layers=4, n_heads=4, d_model=96, inputs="both", **_PRECISE),
    "newtonian": ModelConfig(
        n_layers=3,
        n_heads=2,
        d_model=64,
        enrichment=True,
        gnn=GraphConfig(steps=60_000, d_hidden=48, aggregation="sum", smooth=True, readout=True),
        inputs="differences",
        **_PRECISE,
    ),
    "self-taught": _LAW_FINDER,
    "any-law": _LAW_FINDER.replace(n_layers=4, n_heads=4),
}


def variant(name: str, **options: Any) -> ModelConfig:
    """The config of a named variant, with any of its fields changed."""
    if name not in VARIANTS:
        raise unknown("variant", name, VARIANTS)
    return VARIANTS[name].replace(**options)
