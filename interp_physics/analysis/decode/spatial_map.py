"""The spatial map of a tokenised model: are the embeddings of its bins laid out as the bins are in space?"""

from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting, seeds
from interp_physics.analysis.core.controls import with_control
from interp_physics.analysis.core.linear import regress
from interp_physics.analysis.core.result import Result, analysis, note
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.analysis.core.window import check_subjects
from interp_physics.errors import Unsupported
from interp_physics.models.model import Model
from interp_physics.worlds.trajectories import Trajectories

_FOLDS = 10
_FEWEST_BINS = 10
_RIDGES = [10.0**power for power in range(-4, 5)]


@dataclass(frozen=True, eq=False, repr=False)
class SpatialMap(Result):
    """`r2` from a bin's embedding to its centre, by condition, coordinate and protocol, over so many `bins`.

    The interval resamples bins. "held-out" is the finding. "in-sample" is the published score, which a wide
    embedding earns with no training at all.
    """

    def plot(self, ax: Axes | None = None) -> Axes:
        rows = self.table.assign(label=self.table.coordinate + ", " + self.table.protocol)
        axis = "R² from a bin's embedding to its centre"
        return plotting.dots(rows, "label", "r2", "condition", ax=ax, title="Spatial map", axis=axis, marks=(0, 1))


def _held_out(embeddings: Float[Tensor, "bin feature"], centres: Float[Tensor, "bin"], seed: int) -> Tensor:
    """Each bin's centre, as a ridge regression that never saw that bin predicts it."""
    from sklearn.linear_model import RidgeCV  # a second that other analyses need not wait for
    from sklearn.model_selection import KFold, cross_val_predict

    folds = KFold(_FOLDS, shuffle=True, random_state=seeds.derive(seed, "bins") % 2**32)
    scaled = embeddings / embeddings.std(0).mean().clamp_min(1e-30)
    return torch.from_numpy(cross_val_predict(RidgeCV(_RIDGES), scaled.numpy(), centres.numpy(), cv=folds))


def _scores(embeddings: Tensor, centres: Tensor, seed: int) -> dict[str, Float[Tensor, "draw"]]:
    centres = (centres - centres.mean()) / centres.std()
    bootstrap = Bootstrap(len(centres), seed)
    variance = bootstrap.means(centres**2) - bootstrap.means(centres) ** 2
    guesses = {
        "held-out": _held_out(embeddings, centres, seed),
        "in-sample": regress(embeddings, centres[:, None])(embeddings)[:, 0],
    }
    return {protocol: 1 - bootstrap.means((guess - centres) ** 2) / variance for protocol, guess in guesses.items()}


@analysis
def spatial_map(model: Model, trajectories: Trajectories, *, seed: int = 0) -> SpatialMap:
    """Regress the centres of each coordinate's bins on their embeddings, for the bins that the trajectories visit.

    The controls are the untrained model, and centres permuted between bins.

    >>> import interp_physics as ip
    >>> scores = ip.spatial_map(ip.load("tokenised"), ip.world("kepler").sample(200)).where(protocol="held-out")
    >>> bool(scores[scores.condition == "trained"].low.min() > scores[scores.condition != "trained"].high.max())
    True
    """
    check_subjects(model, trajectories)
    model.require("bin embeddings", "The spatial map")
    bins, _ = model.bin_embeddings()
    tables = {condition: which.bin_embeddings()[1] for condition, which in with_control(model, seed).items()}
    index = bins.index(trajectories.observations.to(bins.low))
    rows = []
    for column in model.world.position_columns:
        name = model.world.columns[column]
        visited = index[..., column].unique()
        if len(visited) < _FEWEST_BINS:
            note(f"The trajectories visit fewer than {_FEWEST_BINS} bins of {name}, so it is left out.")
            continue
        centres = bins.centres[column, visited].cpu().double()
        pairs = {condition: (table[column, visited].cpu().double(), centres) for condition, table in tables.items()}
        order = seeds.derangement(len(centres), seeds.generator(seed, "permuted"))
        pairs["permuted"] = pairs["trained"][0], centres[order]
        for condition, pair in pairs.items():
            for protocol, draws in _scores(*pair, seed).items():
                described = {"condition": condition, "coordinate": name, "protocol": protocol, "bins": len(visited)}
                rows.append(described | estimate(draws, "r2"))
    if not rows:
        raise Unsupported(f"The spatial map needs trajectories that visit {_FEWEST_BINS} bins of a coordinate.")
    return SpatialMap(pd.DataFrame(rows))
