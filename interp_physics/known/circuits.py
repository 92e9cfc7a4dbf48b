"""Transformers with a planted circuit, on which a ranking of edges can be scored.

Each node writes to its own few directions of the residual stream, and reads only its parents' directions. Every node
has parents and writes a signal of the same size, but only some lead to the output: the rest are distractors. Every
reader also reads every other direction a little, and the norms mix them all, so no edge's effect is exactly zero.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from interp_physics import seeds
from interp_physics.errors import unknown
from interp_physics.models.native.config import ModelConfig
from interp_physics.models.native.transformer import Transformer
from interp_physics.worlds.orbits.kepler import KeplerWorld

Parents = Mapping[str, Sequence[str]]
"""By reader, such as "L1H0 K", "L0 MLP" or "output", the nodes that it reads."""

EMBEDDING = "embedding"
_WIDTH = 4
"""How many directions a node writes."""
_STEADYING = 3
"""The stream holds a constant this many times the size of its signals. Without it, a distractor would change a norm's
scale so much that it was truly a part of the circuit."""
_WORLD = KeplerWorld(steps=9, dt=2.0, noise=0.0, random_phase=True)
"""Its steps are long, so that tokens differ and it matters where a head looks."""


@dataclass(frozen=True)
class Shape:
    layers: int
    heads: int
    circuit: Parents | None = None
    """None draws one at random."""
    gain: float = 1.0
    """The spread of what a neuron or a query is given. A large one makes the model far from linear."""
    leak: float = 0.03
    """The size of the weights on the edges that were not planted, as a share of those that were."""


def _head(name: str, query: str, key: str, value: str) -> Parents:
    return {f"{name} Q": [query], f"{name} K": [key], f"{name} V": [value]}


_FIRST_HEAD = _head("L0H0", EMBEDDING, EMBEDDING, EMBEDDING)
SHAPES = {
    "chain": Shape(3, 2, {"L0 MLP": [EMBEDDING], "L1 MLP": ["L0 MLP"], "L2 MLP": ["L1 MLP"], "output": ["L2 MLP"]}),
    "two branches": Shape(
        2, 2, {**_FIRST_HEAD, "L0 MLP": [EMBEDDING], "L1 MLP": ["L0H0", "L0 MLP"], "output": ["L1 MLP", EMBEDDING]}
    ),
    "composed heads": Shape(
        2, 4, {**_FIRST_HEAD, "L0 MLP": [EMBEDDING], **_head("L1H2", EMBEDDING, "L0H0", "L0 MLP"), "output": ["L1H2"]}
    ),
    "deep": Shape(5, 1),
    "wide": Shape(2, 6),
    "saturated": Shape(3, 2, gain=3.0),
    "leaky": Shape(3, 3, leak=0.1),
    "tall": Shape(4, 2),
    "shallow": Shape(1, 8),
    "gentle": Shape(3, 2, gain=0.5),
    "rough": Shape(2, 3, gain=2.0, leak=0.07),
}
HELD_OUT = ("tall", "shallow", "gentle", "rough")
"""These played no part in building the ranking or the search."""


@dataclass(frozen=True, eq=False)
class PlantedCircuit:
    model: Transformer
    edges: frozenset[tuple[str, str, str]]
    """The `writer`, `reader` and `enters` of each edge on a way from the embedding to the output."""

    def planted(self, table: pd.DataFrame) -> list[bool]:
        """For each row of a table of edges, whether it is in the circuit."""
        return [edge in self.edges for edge in zip(table.writer, table.reader, table.enters, strict=True)]

    def auroc(self, table: pd.DataFrame, column: str = "strength") -> float:
        """The chance that an edge of the circuit has a larger value, of either sign, than an edge outside it."""
        from sklearn.metrics import roc_auc_score  # a second that most commands need not spend

        return float(roc_auc_score(self.planted(table), table[column].abs()))


def _readers_of(node: str) -> list[str]:
    if node == EMBEDDING:
        return []
    return [node] if node == "output" or node.endswith("MLP") else [f"{node} {enters}" for enters in "QKV"]


def _wiring(shape: Shape, rng: torch.Generator) -> tuple[list[str], Parents]:
    """Every node, and one or two parents for each reader that the circuit leaves open."""
    nodes = [EMBEDDING]
    parents = {}

    def drawn(among: list[str], count: int) -> list[str]:
        return [among[index] for index in torch.randperm(len(among), generator=rng)[:count]]

    for layer in range(shape.layers):
        for together in ([f"L{layer}H{head}" for head in range(shape.heads)], [f"L{layer} MLP"]):
            for reader in (reader for node in together for reader in _readers_of(node)):
                parents[reader] = drawn(nodes, 1 + int(torch.randint(2, (), generator=rng)))
            nodes += together
    parents["output"] = drawn(nodes[-shape.heads - 1 :], 2)
    return nodes, {**parents, **(shape.circuit or {})}


def _leading_to(node: str, parents: Parents) -> set[tuple[str, str, str]]:
    edges = set()
    for reader in _readers_of(node):
        for parent in parents[reader]:
            edges |= {(parent, node, reader.removeprefix(node).strip()), *_leading_to(parent, parents)}
    return edges


class _Planter:
    """Sets a transformer's weights from first to last, each scaled to what comes in on a sample of orbits."""

    def __init__(self, shape: Shape, seed: int) -> None:
        self.shape = shape
        self.rng = seeds.generator(seed, "planted circuit")
        nodes, self.parents = _wiring(shape, self.rng)
        width = shape.heads * math.ceil((_WIDTH * len(nodes) + 2) / shape.heads)
        config = ModelConfig(context=_WORLD.steps, n_layers=shape.layers, n_heads=shape.heads, d_model=width)
        self.model: Any = Transformer(config.replace(inputs="both"), _WORLD, seed)
        # A norm takes away the direction in which all numbers are equal, so no node gets it.
        axes = torch.linalg.qr(torch.cat([torch.ones(width, 1), self._normal(width, width - 1)], 1)).Q.T
        self.constant = _STEADYING * width**0.5 * axes[1]
        self.slots = dict(zip(nodes, axes[2:].split(_WIDTH), strict=False))
        self.sample = _WORLD.sample(128, seeds.derive(seed, "planting") % 2**31).observations[:, :-1]

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.rng)

    def _seen(self, site: str) -> Tensor:
        return self.model.run_with_cache(self.sample, names_filter=site)[1][site].flatten(0, 1)

    def _read(self, linear: nn.Linear, readers: Sequence[str], stream: Tensor, gain: float) -> None:
        """Each reader gets an equal share of the map's rows."""
        rows = len(linear.weight) // len(readers)
        for reader, weight in zip(readers, linear.weight.split(rows), strict=True):
            sizes = {node: 1 if node in self.parents[reader] else self.shape.leak for node in self.slots}
            weight.copy_(sum(sizes[node] * self._normal(rows, _WIDTH) @ slot for node, slot in self.slots.items()))
            weight.mul_(gain / (stream @ weight.T).var(0).mean().sqrt())
        linear.bias.copy_(-linear.weight @ stream.mean(0))

    def _write(self, linear: nn.Linear, nodes: Sequence[str], given: Tensor) -> None:
        """Each node gets an equal share of the map's columns."""
        columns = given.shape[1] // len(nodes)
        for node, weight, part in zip(nodes, linear.weight.split(columns, 1), given.split(columns, 1), strict=True):
            mixing = self._normal(_WIDTH, columns)
            weight.copy_(self.slots[node].T @ (mixing / (part @ mixing.T).std(0)[:, None]))
        linear.bias.copy_(-linear.weight @ given.mean(0))

    @torch.no_grad()
    def plant(self) -> Transformer:
        model = self.model
        gain = self.shape.gain
        model.W_pos.zero_()
        read = torch.cat([_WORLD.moves(self.sample) / model.step, self.sample], -1)
        self._write(model.embed, [EMBEDDING], read.flatten(0, 1))
        model.embed.bias.add_(self.constant)
        for layer, block in enumerate(model.blocks):
            heads = [f"L{layer}H{head}" for head in range(self.shape.heads)]
            mlp = [f"L{layer} MLP"]
            stream = self._seen(f"blocks.{layer}.ln1.hook_normalized")
            for enters, linear in {"Q": block.attn.query, "K": block.attn.key, "V": block.attn.value}.items():
                self._read(linear, [f"{head} {enters}" for head in heads], stream, gain if enters == "Q" else 1.0)
            self._write(block.attn.out, heads, self._seen(f"blocks.{layer}.attn.hook_z").flatten(1))
            self._read(block.mlp.up, mlp, self._seen(f"blocks.{layer}.ln2.hook_normalized"), gain)
            self._write(block.mlp.out, mlp, self._seen(f"blocks.{layer}.mlp.hook_post"))
        self._read(model.unembed, ["output"], self._seen("ln_final.hook_normalized"), 1.0)
        return model


def planted_circuit(shape: str = "two branches", seed: int = 0) -> PlantedCircuit:
    """A transformer whose circuit is known. Its predictions mean nothing. Give it orbits of `.model.world`.

    >>> import interp_physics as ip
    >>> known = ip.planted_circuit("chain")
    >>> ("L0 MLP", "L1 MLP", "") in known.edges, len(known.edges)
    (True, 4)
    """
    if shape not in SHAPES:
        raise unknown("shape of circuit", shape, SHAPES)
    planter = _Planter(SHAPES[shape], seed)
    return PlantedCircuit(planter.plant(), frozenset(_leading_to("output", planter.parents)))
