"""The range over which a model keeps to its law."""

import itertools

import pandas as pd
from torch import Tensor

from interp_physics.analysis.law.evidence import ACCURATE, SOME
from interp_physics.analysis.law.trial import Trial

COLUMNS = ["variable", "start", "stop", "tested_start", "tested_stop"]
_NEIGHBOURS = 11
_HOLDING = 0.6
"""The law holds at a value if it does in this share of the nearest kicks."""


def _variables(trial: Trial) -> dict[str, Tensor]:
    world = trial.world
    positions = trial.kicked.positions[:, -1]
    velocities = trial.kicked.last_move / world.dt
    names = world.position_names
    variables = dict(zip(names, positions.T, strict=True))
    if world.bodies == 1 and len(names) > 1 and not world.angle_columns:
        variables = {"r": positions.norm(dim=-1), **variables}
    if trial.order == 1:
        return variables
    return variables | {f"velocity_{name}": values for name, values in zip(names, velocities.T, strict=True)}


def ranges(trial: Trial, errors: Tensor) -> pd.DataFrame:
    """For each variable, the longest run of kicks whose error is small, and the range that was tested.

    A run as short as chance may give is NaN.
    """
    bar = max(ACCURATE, 3 * float(errors.nanquantile(0.1)))
    rows = []
    for name, values in _variables(trial).items():
        kicks = pd.DataFrame({"value": values, "error": errors}).dropna().sort_values("value")
        holds = (kicks.error < bar).rolling(_NEIGHBOURS, center=True, min_periods=1).mean() >= _HOLDING
        runs = itertools.groupby(zip(holds, kicks.value, strict=True), key=lambda kick: kick[0])
        longest = max(([value for _, value in run] for held, run in runs if held), key=len, default=[])
        if len(longest) < max(_NEIGHBOURS, SOME * len(kicks)):
            longest = [float("nan")]
        rows.append((name, longest[0], longest[-1], kicks.value.min(), kicks.value.max()))
    return pd.DataFrame(rows, columns=COLUMNS)
