"""From a config to a model."""

from interp_physics import memory
from interp_physics.models.native.config import ModelConfig
from interp_physics.models.native.gnn import GraphNetwork
from interp_physics.models.native.network import Network
from interp_physics.models.native.recurrent import Recurrent
from interp_physics.models.native.transformer import Transformer
from interp_physics.worlds.base import World


def build_model(config: ModelConfig, world: World, seed: int = 0, gnn: GraphNetwork | None = None) -> Network:
    memory.require(4 * config.weights, f"A model of about {config.weights:,} weights")
    return (Transformer if config.architecture == "transformer" else Recurrent)(config, world, seed, gnn)
