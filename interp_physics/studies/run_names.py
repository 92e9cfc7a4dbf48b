"""The names of stored runs and GNNs: digests of their settings, which stay as they are when a field is added.

A field counts where it differs from its default. Those listed here count always, since stored names include them.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from interp_physics.models.native.config import GraphConfig, ModelConfig
from interp_physics.settings import Settings
from interp_physics.training.recipe import Recipe
from interp_physics.worlds.base import World
from interp_physics.worlds.orbits.kepler import KeplerWorld

_WORLD = "steps dt noise graph_noise"
_ALWAYS = {
    "ModelConfig": "context n_layers n_heads d_model enrichment enrichment_width cross_attention gate gate_start "
    "bottleneck gnn",
    "GraphConfig": "knows steps d_hidden d_triplet d_attribute rounds aggregation",
    "Recipe": "steps batch trajectories optimizer learning_rate betas gate_rate schedule warmup bf16 "
    "short_context_loss",
    "KeplerWorld": f"{_WORLD} eccentricity semi_major_axis sun_mass random_phase random_direction kicks mass_changes",
    "FieldWorld": f"{_WORLD} exponent suns uniform_field eccentricity semi_major_axis closest",
    "ThreeBodies": f"{_WORLD} shares softening",
    "BallsWorld": f"{_WORLD} balls triangles speed gravity elasticity radius mass",
}


def _counted(settings: Settings) -> dict[str, Any]:
    dumped = settings.model_dump(mode="json")
    if isinstance(settings, World) and not settings.is_built_in():
        # Its author may edit its defaults.
        return dumped
    always = _ALWAYS.get(type(settings).__name__, "").split()
    counted = {}
    for key, field in type(settings).model_fields.items():
        value = getattr(settings, key)
        if key in always or value != field.default:
            counted[key] = _counted(value) if isinstance(value, Settings) else dumped[key]
    return counted


def _digest(identity: str) -> str:
    return hashlib.blake2b(identity.encode(), digest_size=5).hexdigest()


def run_name(config: ModelConfig, world: World, recipe: Recipe, snapshots: Sequence[int], seed: int) -> str:
    parts = [_counted(part) for part in (config, world, recipe)]
    identity = json.dumps([world.name, parts, snapshots], sort_keys=True)
    return f"{config.kind}-{_digest(identity)}-seed{seed}"


def gnn_name(config: GraphConfig, world: World, seed: int) -> str:
    """All Kepler worlds pre-train a GNN on the same random graphs."""
    identity = json.dumps(_counted(config), separators=(",", ":"))
    if not isinstance(world, KeplerWorld):
        identity += json.dumps({"name": world.name, **_counted(world)})
    return f"{config.knows}-{_digest(identity)}-seed{seed}"
