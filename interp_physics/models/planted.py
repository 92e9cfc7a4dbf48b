"""Models whose use of the force is known by construction, for checking a method before trusting it."""

from typing import Literal, Self

import torch
from torch import Tensor, nn

from interp_physics import seeds
from interp_physics.errors import unknown
from interp_physics.models.hooked import Embedding, HookedModel
from interp_physics.models.hooks import Site
from interp_physics.worlds.orbits.kepler import KeplerWorld

Kind = Literal["reader", "carrier", "shut"]
_D_MODEL, _DISTRACTORS = 16, 8


def _force(position: Tensor, sun: Tensor) -> Tensor:
    offset = sun[..., :2] - position
    return sun[..., 2:] * offset / offset.norm(dim=-1, keepdim=True) ** 3


class Planted(HookedModel):
    """One randomly rotated stream holds x_t, x_{t−1}, cosines of x_t that nothing reads, and a gated force."""

    def __init__(self, kind: Kind, seed: int) -> None:
        # The orbits keep far enough from the sun for F·dt² to be an accurate step.
        world = KeplerWorld(noise=0.0, eccentricity=(0.0, 0.6), semi_major_axis=(1.0, 2.0))
        super().__init__(world, window=8, seed=seed)
        self.kind = kind
        rng = seeds.generator(seed, "planted")
        rotation = torch.linalg.qr(torch.randn(_D_MODEL, _D_MODEL, generator=rng)).Q
        self.write, self.read = nn.Parameter(rotation), nn.Parameter(rotation[:6].T.clone())
        self.frequencies = nn.Parameter(1.5 * torch.randn(2, _DISTRACTORS, generator=rng))
        self.gate = nn.Parameter(torch.tensor(0.0 if kind == "shut" else 1.0))
        self.hook_gnn_nodes, self.hook_embed = Site(), Site()
        self.xattn = nn.ModuleDict({"hook_gate": Site()})
        self.hook_xattn_out, self.hook_resid_post = Site(), Site()
        self.setup()
        self.eval()

    def predict(
        self, x: Tensor, graph: Tensor | None = None, embedding: Embedding | None = None, last: bool = False
    ) -> Tensor:
        x = self.hook_input(x)
        planet, sun = self.world.nodes(x, graph).unbind(2)
        force = self.hook_gnn_nodes(_force(planet[..., :2], sun)[:, :, None])[:, :, 0]
        positions = torch.cat([x, torch.cat([x[:, :1], x[:, :-1]], 1)], -1)
        distractors = (x @ self.frequencies + 1).cos()
        embedded = self.hook_embed(positions @ self.write[:4] + distractors @ self.write[6 : 6 + _DISTRACTORS])
        gate = self.xattn["hook_gate"](self.gate.expand(*x.shape[:2], 1))
        residual = self.hook_resid_post(embedded + self.hook_xattn_out(gate * force @ self.write[4:6]))
        present, previous, carried = (residual @ self.read).chunk(3, -1)
        return 2 * present - previous + (self.kind != "carrier") * carried * self.world.dt**2

    def untrained(self, seed: int = 0) -> Self:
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

    @property
    def residual_sites(self) -> list[str]:
        return ["hook_resid_post"]


def planted(kind: Kind, seed: int = 0) -> Planted:
    """A "reader" predicts 2·x_t − x_{t−1} + F·dt² from its stream. A "carrier" has the very same stream and
    never reads the force. A "shut" model would read it, but its gate lets none in. Give them noise-free
    orbits: `model.world.sample(...)`.
    """
    if kind not in ("reader", "carrier", "shut"):
        raise unknown("planted model", kind, ("reader", "carrier", "shut"))
    return Planted(kind, seed)
