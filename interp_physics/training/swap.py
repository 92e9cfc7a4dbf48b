"""Swap the law: the same frozen transformer, with a GNN for a field that it never trained on."""

from interp_physics.errors import InputError
from interp_physics.models.model import Model
from interp_physics.models.native.build import build_model
from interp_physics.models.native.config import GraphConfig
from interp_physics.models.native.network import Network
from interp_physics.training.pretrain import pretrain_gnn
from interp_physics.worlds.base import World
from interp_physics.worlds.ode.fields import FieldWorld
from interp_physics.worlds.orbits.kepler import KeplerWorld


def check_swappable(gnn: GraphConfig, own: World, field: World) -> None:
    if gnn.knows != "force":
        raise InputError("Swapping the law needs a model whose GNN knows force.")
    if not (isinstance(own, KeplerWorld) and isinstance(field, FieldWorld)):
        raise InputError("The law is swapped from the kepler world to a field, such as ip.world('two-suns').")
    if (field.dt, field.steps) != (own.dt, own.steps):
        raise InputError(f"The field must have the model's dt, {own.dt:g}, and its {own.steps} steps.")


def swap_law(
    model: Model,
    world: World,
    *,
    steps: int | None = None,
    like: Network | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Network:
    """A copy of the model in `world`, whose GNN is trained on that world's force and on staying compatible.

    No gradient passes through the transformer, and its weights stay as they are. `steps` is by default as many as
    the model's own GNN had. A model `like` this one, swapped already from the same GNN, lends its own at no cost.

    >>> import interp_physics as ip
    >>> ip.swap_law(ip.load("newtonian"), ip.world("spring"), steps=5).world.exponent
    1.0
    """
    if not isinstance(model, Network) or model.gnn is None:
        raise InputError("Swapping the law needs a model whose GNN knows force.")
    check_swappable(model.gnn.config, model.world, world)
    config = model.gnn.config.suited_to(world)
    if steps is not None:
        config = config.replace(steps=steps)
    if like is not None and like.gnn is not None:
        gnn = like.gnn
    else:
        gnn = pretrain_gnn(
            config, world=world, compatible_with=model.gnn, seed=seed, device=model.device, progress=progress
        ).gnn
    swapped = build_model(model.config.replace(gnn=gnn.config), world, model.seed, gnn).to(model.device)
    swapped.load_state_dict(dict(model.own_parameters()), strict=False)
    swapped.recipe = model.recipe
    swapped.trained_on = model.trained_on
    return swapped
