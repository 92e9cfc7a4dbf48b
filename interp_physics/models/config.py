"""A variant is a config of the one transformer."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from interp_physics.errors import InputError, unknown
from interp_physics.settings import Settings


class GraphConfig(Settings):
    knows: Literal["force", "geometry", "nothing", "random-features"] = "force"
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


class ModelConfig(Settings):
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
    gnn: GraphConfig = GraphConfig()
    """The graph network that any injection reads."""

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.d_model % self.n_heads:
            raise InputError(f"d_model ({self.d_model}) must be a multiple of n_heads ({self.n_heads}).")
        if self.enrichment_width and not self.enrichment:
            raise InputError("enrichment_width needs a model with enrichment.")
        if (self.gate != "learned" or self.gate_start) and not self.cross_attention:
            raise InputError("gate and gate_start need a model with cross_attention.")
        return self

    @property
    def injections(self) -> list[str]:
        return [key for key in ("enrichment", "cross_attention", "bottleneck") if getattr(self, key)]

    @property
    def uses_gnn(self) -> bool:
        return bool(self.injections)


class LensConfig:
    """`model.cfg`: the config under HookedTransformer's names, with its switches."""

    act_fn: ClassVar[str] = "silu"
    normalization_type: ClassVar[str] = "LN"
    positional_embedding_type: ClassVar[str] = "standard"
    attn_only: ClassVar[bool] = False
    n_key_value_heads: ClassVar[None] = None
    eps: ClassVar[float] = 1e-5

    def __init__(self, config: ModelConfig, window: int) -> None:
        self.n_layers, self.n_heads, self.d_model = config.n_layers, config.n_heads, config.d_model
        self.d_head, self.d_mlp, self.n_ctx = config.d_model // config.n_heads, 4 * config.d_model, window
        self.use_split_qkv_input = self.use_hook_mlp_in = self.use_attn_result = False
        self.device = "cpu"


VARIANTS = {
    "baseline": ModelConfig(),
    "enrichment": ModelConfig(enrichment=True),
    "cross-attention": ModelConfig(cross_attention=True),
    "bottleneck": ModelConfig(bottleneck=True),
    "narrow-enrichment": ModelConfig(enrichment=True, enrichment_width=2),
}


def variant(name: str, **options: Any) -> ModelConfig:
    """The config of a named variant, with any of its fields changed."""
    if name not in VARIANTS:
        raise unknown("variant", name, VARIANTS)
    return VARIANTS[name].replace(**options)
