"""The untrained control, for the models that have one."""

from interp_physics.analysis.core.result import note
from interp_physics.models.model import Model

NO_CONTROL = "This model cannot be re-initialised, so there is no untrained control. `wrap` takes one as `untrained=`."


def untrained_control(model: Model, seed: int) -> Model | None:
    """Where there is none, the result of the running analysis says so."""
    if "re-initialisable" in model.capabilities:
        return model.untrained(seed)
    note(NO_CONTROL)
    return None


def with_control(model: Model, seed: int) -> dict[str, Model]:
    """The models to measure, by condition: "trained", and "untrained" if there is one."""
    untrained = untrained_control(model, seed)
    return {"trained": model} if untrained is None else {"trained": model, "untrained": untrained}
