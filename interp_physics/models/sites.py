"""What a model says about each of its sites. Analyses know a site by this, and never by its name."""

from dataclasses import dataclass
from typing import Literal, get_args

from interp_physics.errors import InputError, unknown

StreamRole = Literal["block input", "residual", "block output"]
"""The residual stream itself: before a block, elsewhere, and after a block."""
EmbeddingRole = Literal["embedding", "position embedding", "enrichment"]
"""The terms that start the residual stream."""
OutputRole = Literal["attention output", "MLP output", "cross-attention output", "layer output"]
"""The terms that layers add to it."""
AttentionRole = Literal["query", "key", "value", "scores", "pattern", "heads"]
"""Inside attention over tokens. "heads" is what each head has gathered, before the map out."""
GraphRole = Literal["GNN nodes", "GNN edges", "GNN pattern", "GNN heads", "gate", "acceleration"]
"""A GNN's output, and the inside of the branches that read it."""
Role = Literal["input", "hidden", "reader", "features", StreamRole, EmbeddingRole, OutputRole, AttentionRole, GraphRole]
"""A "reader" is one layer's own copy of the residual stream, and "features" are a dictionary's reading of the site
before. "hidden" is anything else."""

STREAM_ROLES: tuple[Role, ...] = get_args(StreamRole)
EMBEDDING_ROLES: tuple[Role, ...] = get_args(EmbeddingRole)
OUTPUT_ROLES: tuple[Role, ...] = get_args(OutputRole)

STEPS = "steps"
"""The stream of a site that has one entry for each step."""
TOKENS = "tokens"
"""The stream of a model with one sequence of tokens."""
NEURONS = "MLP neurons"
"""The label by which a hidden site says that it holds an MLP's neurons."""
BY_HEAD = "batch token head feature"
PATTERN = "batch head token key"


@dataclass(frozen=True)
class SiteSpec:
    """What a model declares about one of its sites."""

    role: Role = "hidden"
    layer: int | None = None
    axes: str = "batch token feature"
    """The axes that a hook sees. "batch" is first, and "token" is among them. "head" and "key" have a meaning too."""
    stream: str = TOKENS
    """Which sequence the tokens belong to, such as "encoder". `Inputs.spans` has an entry for each."""
    key_stream: str | None = None
    """The sequence along the "key" axis, where that is another one."""
    label: str = ""
    """What it is, where the role does not say: "Q" for a reader, or "MLP neurons". Figures show it after the layer."""
    unit: tuple[float, ...] = (1.0,)
    """For an "acceleration", what 1 stands for in the world's units: for each coordinate, or for all."""
    differentiable: bool = True
    """False where something without a gradient, such as binning, lies between this site and the prediction."""

    def __post_init__(self) -> None:
        if self.role not in get_args(Role):
            raise unknown("role", self.role, get_args(Role))
        names = self.axes.split()
        if names[:1] != ["batch"] or "token" not in names:
            raise InputError(f"A site's axes must start with 'batch' and include 'token', got {self.axes!r}.")

    @property
    def writes(self) -> bool:
        """Whether this is a term that is added to its residual stream."""
        return self.role in EMBEDDING_ROLES or self.role in OUTPUT_ROLES

    @property
    def reads(self) -> bool:
        """Whether a change here reaches one reader of the residual stream, and leaves the stream as it is."""
        return self.role == "reader"

    @property
    def token_axis(self) -> int:
        """Where a hook sees the tokens."""
        return self.axes.split().index("token")

    @property
    def unit_axis(self) -> int:
        """Where edits and readings have the site's units: its heads, or else its neurons or features."""
        return self.axis("head") or len(self.axes.split()) - 1

    def axis(self, name: str) -> int | None:
        """Where an axis lies for edits and readings, which have their tokens on axis 1. None if there is none."""
        others = [axis for axis in self.axes.split()[1:] if axis != "token"]
        return 2 + others.index(name) if name in others else None
