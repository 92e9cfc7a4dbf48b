"""Pre-train the graph network on force or on contacts, to be frozen afterwards."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm.auto import trange

from interp_physics import interrupts, seeds
from interp_physics.errors import InputError
from interp_physics.models.modes import require_autograd
from interp_physics.models.native.config import GraphConfig
from interp_physics.models.native.gnn import GraphNetwork, build_gnn
from interp_physics.training.cuda_graphs import Recorded, own_stream
from interp_physics.training.lessons import lessons_for, target_width
from interp_physics.training.optimizer import Optimizer
from interp_physics.training.recipe import Recipe
from interp_physics.worlds.base import World

_GRAPHS_IN_A_STEP = 128
_HELD_OUT = 20_000


@dataclass(frozen=True)
class Pretrained:
    gnn: GraphNetwork
    """Frozen."""
    scores: dict[str, float]
    """Held-out R² of the read-outs on the first body, uncompressed; empty if nothing was trained."""


def rescale(vectors: Tensor, compress: bool) -> Tensor:
    """Forces span three decades, so their lengths are learned as asinh(length)."""
    length = vectors.norm(dim=-1, keepdim=True).clamp_min(1e-12)
    return vectors / length * (length.asinh() if compress else length.sinh())


def _lone_sun(force: Tensor) -> Tensor:
    """The graphs in which a unit sun would pull the planet with these forces."""
    size = force.norm(dim=-1, keepdim=True).clamp_min(1e-3)
    return F.pad(F.pad(force / size**1.5, (0, 1), value=1)[:, None], (0, 0, 1, 0))


def _scores(values: list[Tensor], targets: list[Tensor], contacts: bool) -> dict[str, float]:
    """Only what acts on the first body is scored: the rest is mostly zeros, which would flatter."""
    bodies = targets[0].shape[1]
    on_first = {"net": slice(0, 1), "pair": slice(bodies, None, bodies)}
    scores = {}
    for (name, chosen), raw, true in zip(on_first.items(), values, targets, strict=True):
        got = raw.sigmoid() if contacts else rescale(raw, False)
        true = true[:, chosen]
        missed = (got[:, chosen] - true).square().sum()
        scores[f"{name}_r2"] = float(1 - missed / (true - true.mean(0)).square().sum())
    return scores


def _default_config(teacher: GraphNetwork | None, world: World | None, bodies: int) -> GraphConfig:
    if teacher is not None:
        return teacher.config
    config = GraphConfig(aggregation="max" if bodies == 2 else "sum")
    return config if world is None else config.suited_to(world)


@torch.enable_grad()
def pretrain_gnn(
    config: GraphConfig | None = None,
    *,
    bodies: int = 2,
    world: World | None = None,
    compatible_with: GraphNetwork | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
    progress: bool = False,
) -> Pretrained:
    """Read net forces off the nodes and pair forces off the edges, so that every weight gets a gradient.

    The graphs are random ones of `bodies` under gravity, or else the `world`'s own, with its law or its contacts.
    `compatible_with` a one-sun GNN, training starts from that one, and a force must be embedded as there: under
    the same frozen read-out if it keeps one, and otherwise near its embedding of a lone sun that pulls as hard.
    """
    require_autograd("Pre-training a GNN")
    teacher = compatible_with
    device = torch.device(device)
    config = config or _default_config(teacher, world, bodies)
    if world is not None and world.has_default_graph:
        config = config.suited_to(world)
    if bodies < 2:
        raise InputError(f"A graph needs at least 2 bodies, got {bodies}.")
    gnn = build_gnn(config, seed).to(device)
    if config.knows in ("nothing", "random-features"):
        if config.centred:
            # It learns nothing, but still needs the scales that the lessons give it.
            lessons_for(gnn, world, bodies, seed)
        return Pretrained(gnn.requires_grad_(False).eval(), {})
    if teacher is not None:
        gnn.load_state_dict(teacher.state_dict())
        gnn.summary.requires_grad_(False)
        teacher = None if config.readout else copy.deepcopy(teacher).to(device)
    lessons, held_out = lessons_for(gnn, world, bodies, seed)
    contacts = config.knows == "contacts"
    width = target_width(held_out)
    readouts = [nn.Parameter(torch.zeros(config.d_hidden + 1, width, device=device)) for _ in range(2)]

    def read(nodes: Tensor) -> tuple[list[Tensor], Tensor]:
        embeddings = gnn(nodes)
        values = [hidden @ w[1:] + w[0] for hidden, w in zip(embeddings, readouts, strict=True)]
        return [gnn.summary(embeddings[0]), values[1]] if config.readout else values, embeddings[0]

    def miss(got: Tensor, true: Tensor) -> Tensor:
        if contacts:
            return F.binary_cross_entropy_with_logits(got, true)
        return F.smooth_l1_loss(got, rescale(true, True), beta=1e-4 if config.smooth else 0.05)

    def step(inputs: list[Tensor]) -> list[Tensor]:
        rate, nodes, *targets = inputs
        values, hidden = read(nodes)
        # The edges are there to give every weight a gradient, and must not cost a kept read-out its precision.
        loss = miss(values[0], targets[0]) + (0.01 if config.readout else 1) * miss(values[1], targets[1])
        if teacher is not None:
            loss = loss + 10 * F.l1_loss(hidden[:, 0], teacher(_lone_sun(targets[0][:, 0]), False)[0][:, 0])
        loss.backward()
        optimizer.step(rate)
        return []

    weights = {name: weight for name, weight in gnn.named_parameters() if weight.requires_grad}
    weights |= {"nodes": readouts[0], "edges": readouts[1]}
    square = {name for name, weight in weights.items() if weight.shape == (config.d_hidden,) * 2}
    recipe = Recipe(steps=config.steps, learning_rate=3e-3 if config.smooth else 1e-2)
    optimizer = Optimizer(weights, square, recipe)
    rng = seeds.generator(seed, "pretraining")
    recorded = Recorded(step)
    with own_stream(device):
        rates = recipe.rates().to(device)
        block = 1 if device.type == "cpu" else 500
        for number in trange(config.steps, desc="pre-train GNN", disable=not progress):
            interrupts.check()
            if number % block == 0:
                drawn = [part.to(device).split(_GRAPHS_IN_A_STEP) for part in lessons(block * _GRAPHS_IN_A_STEP, rng)]
            recorded([rates[number], *(part[number % block] for part in drawn)])

    gnn.requires_grad_(False).eval()
    nodes, *targets = (part.to(device) for part in held_out(_HELD_OUT, seeds.generator(seed, "held-out graphs")))
    with torch.no_grad():
        return Pretrained(gnn, _scores(read(nodes)[0], targets, contacts))
