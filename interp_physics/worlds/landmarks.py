"""How the trajectories that a model trained on are known again, even after they were rounded or cut afresh."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp_physics.worlds.origins import Origins
from interp_physics.worlds.trajectories import Trajectories

_RESAVED = 1e-3
"""A trajectory that was saved again may have moved by this share of its spread, or else by its last decimal."""
_POINTS_AT_ONCE = 2**18


def _steps(count: int) -> list[int]:
    return [0, *(2**power for power in range((count - 1).bit_length()))]


def landmarks(trajectories: Trajectories) -> Float[Tensor, "trajectory landmark"]:
    """The positions at steps 0, 1, 2, 4, 8 and so on, by which a trajectory is known again even if it is cut short."""
    world = trajectories.world
    return world.positions(world.observe(trajectories.state[:, _steps(trajectories.steps)])).flatten(1).cpu().double()


def _last_decimal(values: Tensor) -> float:
    """The step of the coarsest decimal grid that all the values lie on, or 0."""
    for decimals in range(13):
        scaled = values * 10**decimals
        if (scaled - scaled.round()).abs().max() < 1e-3 and scaled.abs().max() >= 1:
            return 10.0**-decimals
    return 0.0


class _Seen:
    """The landmarks that a model has stored, as far as the trajectories in hand have them too."""

    def __init__(self, seen: Float[Tensor, "trajectory landmark"], trajectories: Trajectories) -> None:
        from scipy.spatial import KDTree  # a quarter of a second that most commands need not spend

        self.tree = KDTree
        own = landmarks(trajectories)
        width = min(own.shape[1], seen.shape[1])
        self.own = own[:, :width]
        self.seen = seen[:, :width].cpu().double()
        coordinates = len(trajectories.world.position_columns)
        self.steps = torch.tensor(_steps(trajectories.steps)[: width // coordinates])
        spread = self.seen.reshape(-1, coordinates).std(0).repeat(len(self.steps))
        self.rounding = 0.51 * max(_last_decimal(self.own), _last_decimal(self.seen))
        self.tolerance = (_RESAVED * spread).clamp_min(max(self.rounding, 1e-300))

    def _nearest(self, among: Tensor, wanted: Tensor) -> Int[Tensor, "wanted"]:
        """For each wanted row the nearest one within the tolerance, or else the number of rows."""
        tree = self.tree(among / self.tolerance)
        return torch.from_numpy(tree.query(wanted / self.tolerance, p=torch.inf, distance_upper_bound=1)[1])

    def among_own(self) -> Bool[Tensor, "trajectory"]:
        # Each seen trajectory claims only its nearest, so that a dense family keeps those that were held out.
        nearest = self._nearest(self.own, self.seen)
        claimed = self.own[nearest[nearest < len(self.own)]]
        # Copies of those go too, and so does whatever rounding may have made of a seen one.
        to_known, _ = self.tree(torch.cat([claimed, self.seen])).query(self.own, p=torch.inf)
        return torch.from_numpy(to_known <= self.rounding)

    def within(self, source: Trajectories) -> Origins:
        """Where the seen windows begin in these recordings, wherever they were cut."""
        assert source.origins is not None
        points = source.world.positions(source.world.observe(source.state)).flatten(0, 1)

        def marks(starts: Tensor) -> Tensor:
            return points[starts[:, None] + self.steps].flatten(1)

        starts = torch.arange(0, len(points), source.steps)
        nearest = self._nearest(marks(starts), self.seen)
        if (nearest == len(starts)).any():
            anywhere = torch.arange(len(points) - int(self.steps[-1])).split(_POINTS_AT_ONCE)
            starts = torch.cat([part[self._nearest(self.seen, marks(part)) < len(self.seen)] for part in anywhere])
            nearest = self._nearest(marks(starts), self.seen)
        found = starts[nearest[nearest < len(starts)]]
        windows = source.origins[found // source.steps]
        return Origins(windows.recording, windows.start + (found % source.steps).double() / source.steps)


def unseen(trajectories: Trajectories, seen: Float[Tensor, "trajectory landmark"], steps: int) -> Trajectories:
    """The trajectories but those with the `landmarks` in `seen`, which were `steps` long, and their copies.

    The other windows of their recordings go too; of a few recordings, only the neighbours.
    """
    known = _Seen(seen, trajectories)
    gone = known.among_own()
    origins = trajectories.origins
    if origins is None or origins.source is None:
        return trajectories[~gone]
    source = origins.source
    if source.windows is not None or source.steps > steps:
        found = known.within(source)
        if origins.few:
            gone |= origins.near(found, steps / source.steps)
        else:
            gone |= torch.isin(origins.recording, found.recording)
    return trajectories[~gone]
