"""Which of a file's trajectories a model trains on, and which are left to score it."""

import warnings
from pathlib import Path

from interp_physics.errors import InputError
from interp_physics.models import checkpoint
from interp_physics.models.model import Model
from interp_physics.worlds import sampling
from interp_physics.worlds.landmarks import unseen
from interp_physics.worlds.trajectories import Trajectories

_SHARES = (0.8, 0.2)


def _format_1_split(data: Trajectories) -> tuple[Trajectories, Trajectories]:
    """A run of format version 1 kept out every fifth row, and stored only a digest of the others."""
    return data[[row for row in range(len(data)) if row % 5 < 4]], data[4::5]


def training_part(data: Trajectories, out: Path) -> Trajectories:
    """Four fifths at random, the same for every seed; or those that an older run in `out` began with."""
    plans = [*out.glob(checkpoint.PLAN), *out.glob(f"seed-*/{checkpoint.PLAN}")]
    if plans and checkpoint.read_description(plans[0])["format_version"] == 1:
        return _format_1_split(data)[0]
    training, kept_out = sampling.split(data, _SHARES)
    if not len(kept_out):
        warnings.warn(
            "Nothing is held out. To keep some of the time for scoring, give a shorter --window.", stacklevel=2
        )
    return training


def held_out(model: Model, data: Trajectories) -> Trajectories:
    """Those of the trajectories that the model did not train on, even if they have been reordered or rounded since.

    Windows of a recording that it trained on are left out too; of fewer than five recordings, only the neighbours of
    its own windows.

    >>> import interp_physics as ip
    >>> data = ip.world("kepler").sample(10)
    >>> model = ip.train(world=data[:7], recipe=ip.recipe("fast", steps=1)).model
    >>> len(ip.held_out(model, data))
    3
    """
    data.world.check_readable_by(model.world)
    if model.trained_on is not None:
        left = unseen(data, model.trained_on, model.world.steps)
        if not len(left):
            raise InputError(
                f"The model trained on all {len(data):,} of these trajectories, or beside them. Give it others."
            )
        return left
    digest = (model.recipe or {}).get("data")
    if digest is None:
        return data
    seen, left = _format_1_split(data)
    if seen.fingerprint() != digest:
        raise InputError(
            "There is no telling which of these trajectories the model trained on: it was stored in format version 1, "
            "which knows only its own file, unchanged. Give that file, or train the model again. If it has seen none "
            "of these, pass them to `ip.delta_n` or `ip.explain` yourself."
        )
    return left
