"""Models whose one hidden site is a sum of a few known features, more of them than it has neurons."""

import math
from typing import Literal, get_args

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from interp_physics import seeds
from interp_physics.errors import unknown
from interp_physics.models.forecasts import Forecast
from interp_physics.models.inputs import Inputs
from interp_physics.models.model import Model
from interp_physics.models.sites import NEURONS, SiteSpec
from interp_physics.worlds.orbits.kepler import KeplerWorld

Kind = Literal["stripes", "places"]
SITE = "hook_hidden"
_FEATURES = 48
_WIDTH = 24
_FIRING = 0.06
"""The share of the tokens at which each feature is above zero."""
_FOUND = 0.9


class PlantedFeatures(Model):
    """Its prediction means nothing: it is the site along the directions of features 0 and 1."""

    def __init__(self, kind: Kind, seed: int) -> None:
        world = KeplerWorld(steps=20, noise=0.0, random_phase=True)
        super().__init__(world, world.steps - 1, {SITE: SiteSpec(label=NEURONS)}, ["causal", "differentiable"], seed)
        self.kind = kind
        rng = seeds.generator(seed, "planted features")
        sample = world.sample(400, seeds.derive(seed, "planting") % 2**31).observations.flatten(0, 1)
        self.directions = nn.Parameter(F.normalize(torch.randn(_FEATURES, _WIDTH, generator=rng), dim=1))
        self.waves = nn.Parameter(8 * torch.randn(2, _FEATURES, generator=rng))
        self.phases = nn.Parameter(2 * math.pi * torch.rand(_FEATURES, generator=rng))
        self.places = nn.Parameter(sample[torch.randperm(len(sample), generator=rng)[:_FEATURES]])
        with torch.no_grad():
            nearness = self._nearness(sample)
        self.threshold = nn.Parameter(nearness.quantile(1 - _FIRING, 0))
        self.reach = nn.Parameter(nearness.amax(0) - self.threshold.detach())
        self.requires_grad_(False).eval()

    def _nearness(self, x: Tensor) -> Tensor:
        if self.kind == "stripes":
            return (x @ self.waves + self.phases).cos()
        return -(x[..., None, :] - self.places).square().sum(-1)

    def features(self, x: Float[Tensor, "*points coordinate"]) -> Float[Tensor, "*points feature"]:
        """From 0 to 1."""
        return ((self._nearness(x) - self.threshold) / self.reach).relu()

    def forecast(self, inputs: Inputs) -> Forecast:
        hidden = self.tap(SITE, self.features(inputs.observations) @ self.directions)
        return Forecast(inputs.wanted(hidden @ self.directions[:2].T))

    def recovered(self, directions: Float[Tensor, "direction width"]) -> float:
        """The share of the planted features that have a cosine above 0.9, of either sign, with one of these."""
        cosines = self.directions @ F.normalize(directions.to(self.directions), dim=1).T
        return float((cosines.abs().amax(1) > _FOUND).double().mean())


def planted_features(kind: Kind = "stripes", seed: int = 0) -> PlantedFeatures:
    """48 features in the 24 neurons of the site "hook_hidden", of which about 3 fire at a token.

    "stripes" fire along parallel lines in the plane, nearly independently. "places" fire around a point, and so
    together with their neighbours, which is harder. Give the model orbits of its own `.world`.
    """
    if kind not in get_args(Kind):
        raise unknown("kind of planted feature", kind, get_args(Kind))
    return PlantedFeatures(kind, seed)
