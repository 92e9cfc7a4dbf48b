"""Whether a planned run can be trained and measured. It is asked before any run of a sweep starts."""

from interp_physics.analysis.decode.scoring import contrasted
from interp_physics.errors import InputError, Unsupported, unknown
from interp_physics.studies.measures import MEASURES
from interp_physics.studies.sweep_file import RunPlan
from interp_physics.training.swap import check_swappable
from interp_physics.worlds import registry

_CONTRASTS = ("delta_n", "nonlinear", "along_positions", "over_training")
_OF_SNAPSHOTS = ("over_training", "law_over_training", "gates_over_training")


def _check_law_swap(plan: RunPlan) -> None:
    """Without a GNN, the model itself is rolled out in the fields."""
    field = registry.world("two-suns")
    if plan.config.uses_gnn:
        check_swappable(plan.config.gnn, plan.world, field)
    else:
        field.check_readable_by(plan.world)
        field.check_same_step(plan.world)


def _check_measure(name: str, plan: RunPlan) -> None:
    world = plan.world
    if name in _OF_SNAPSHOTS and not plan.snapshots:
        raise InputError("It needs the key 'snapshots'.")
    if name in _CONTRASTS or (name == "gnn_ablated" and plan.config.uses_gnn):
        contrasted(world)
    if name == "behaviour" and "kick" not in world.disturbances:
        raise Unsupported(f"The {world.name} world has no twins whose physics changes.")
    if name == "use" and "force" not in world.concepts:
        raise Unsupported(f"It erases and steers the force, which is no concept of the {world.name} world.")
    if name == "bottleneck" and plan.config.bottleneck:
        world.require("accelerations")
    if name == "law_swap":
        _check_law_swap(plan)


def check_measures(plan: RunPlan) -> None:
    for name in plan.options.measures:
        if name not in MEASURES:
            raise unknown("measure", name, MEASURES)
        try:
            _check_measure(name, plan)
        except InputError as error:
            run = f"{plan.settings['variant']} in {plan.settings['world']}"
            raise InputError(f"The measure {name!r} cannot be taken of {run}. {error}") from None
