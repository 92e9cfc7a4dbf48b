"""Models whose use of the force is known by construction, for checking a method before trusting it."""

from typing import Literal, Self, get_args

import torch
from torch import Tensor, nn

from interp_physics import seeds
from interp_physics.errors import unknown
from interp_physics.models.forecasts import Forecast
from interp_physics.models.inputs import Inputs
from interp_physics.models.model import Model
from interp_physics.models.sites import SiteSpec
from interp_physics.worlds.orbits.kepler import KeplerWorld

Kind = Literal["reader", "carrier", "shut"]
_D_MODEL = 16
_DISTRACTORS = 8
_SITES = {
    "hook_gnn_nodes": SiteSpec("GNN nodes", axes="batch token node feature"),
    "hook_embed": SiteSpec("embedding"),
    "xattn.hook_gate": SiteSpec("gate", 0),
    "hook_xattn_out": SiteSpec("cross-attention output", 0),
    "hook_resid_post": SiteSpec("block output", 0),
}


def _force(position: Tensor, sun: Tensor) -> Tensor:
    offset = sun[..., :2] - position
    return sun[..., 2:] * offset / offset.norm(dim=-1, keepdim=True) ** 3


class Planted(Model):
    """One randomly rotated stream holds x_t, x_{t−1}, cosines of x_t that nothing reads, and a gated force."""

    def __init__(self, kind: Kind, seed: int) -> None:
        # The orbits keep far enough from the sun for F·dt² to be an accurate step.
        world = KeplerWorld(noise=0.0, eccentricity=(0.0, 0.6), semi_major_axis=(1.0, 2.0))
        super().__init__(world, 8, _SITES, ["causal", "re-initialisable", "differentiable", "trainable"], seed)
        self.kind = kind
        rng = seeds.generator(seed, "planted")
        rotation = torch.linalg.qr(torch.randn(_D_MODEL, _D_MODEL, generator=rng)).Q
        self.write = nn.Parameter(rotation)
        self.read = nn.Parameter(rotation[:6].T.clone())
        self.frequencies = nn.Parameter(1.5 * torch.randn(2, _DISTRACTORS, generator=rng))
        self.gate = nn.Parameter(torch.tensor(0.0 if kind == "shut" else 1.0))
        self.eval()

    def forecast(self, inputs: Inputs) -> Forecast:
        x = inputs.observations
        planet, sun = self.world.nodes(x, inputs.graph).unbind(2)
        force = self.tap("hook_gnn_nodes", _force(planet[..., :2], sun)[:, :, None])[:, :, 0]
        positions = torch.cat([x, torch.cat([x[:, :1], x[:, :-1]], 1)], -1)
        distractors = (x @ self.frequencies + 1).cos()
        embedded = self.tap("hook_embed", positions @ self.write[:4] + distractors @ self.write[6 : 6 + _DISTRACTORS])
        gate = self.tap("xattn.hook_gate", self.gate.expand(*x.shape[:2], 1))
        residual = self.tap("hook_resid_post", embedded + self.tap("hook_xattn_out", gate * force @ self.write[4:6]))
        present, previous, carried = (residual @ self.read).chunk(3, -1)
        return Forecast(inputs.wanted(2 * present - previous + (self.kind != "carrier") * carried * self.world.dt**2))

    def reinitialised(self, seed: int) -> Self:
        """The same stream, read in random directions."""
        model = type(self)(self.kind, self.seed)
        model.read.data.normal_(0, _D_MODEL**-0.5, generator=seeds.generator(seed, "untrained"))
        return model.to(self.device)

    @property
    def first_trained_position(self) -> int:
        """A window's first step has no velocity."""
        return 1

    @property
    def probe_sites(self) -> list[str]:
        return ["hook_embed", "hook_resid_post"]


def planted(kind: Kind, seed: int = 0) -> Planted:
    """A "reader" predicts 2·x_t − x_{t−1} + F·dt² from its stream. A "carrier" has the very same stream and
    never reads the force. A "shut" model would read it, but its gate lets none in. Give them noise-free
    orbits: `model.world.sample(...)`.
    """
    if kind not in get_args(Kind):
        raise unknown("planted model", kind, get_args(Kind))
    return Planted(kind, seed)
