"""What every model offers: checked hooks, caching, sliding windows and rollouts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import einops
import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformer_lens import ActivationCache, HookedRootModule
from transformer_lens.utilities import Slice

from interp_physics import memory
from interp_physics.errors import InputError, unknown
from interp_physics.models.hooks import Record, Site
from interp_physics.worlds.base import World

Embedding = tuple[Tensor, Tensor | None]
"""The GNN's node and edge embeddings."""

TOKENS_IN_CACHE = 8192
"""Tokens in one pass on a CPU. Larger passes fall out of its cache and run slower."""


class HookedModel(HookedRootModule, ABC):
    """Maps observations to next positions, through named sites."""

    world: World
    window: int
    """The most steps that one pass reads."""
    cache_type: type[ActivationCache] = ActivationCache

    def __init__(self, world: World, window: int, seed: int = 0) -> None:
        super().__init__()
        self.world, self.window, self.seed = world, window, seed
        self.recipe: dict[str, Any] | None = None
        """How the model was trained, if it was trained here."""
        self.hook_input = Site()
        memory.keep_freed_blocks()

    def setup(self) -> None:
        super().setup()
        # A module finds its children only after a failed lookup, which adds up over some fifty sites a pass.
        for module in self.modules():
            vars(module).update(
                module.named_children() if not isinstance(module, nn.ModuleList | nn.Sequential) else ()
            )

    @abstractmethod
    def predict(
        self, x: Tensor, graph: Tensor | None = None, embedding: Embedding | None = None, last: bool = False
    ) -> Tensor:
        """One window, unchecked. `embedding` saves a GNN pass; with `last`, earlier steps may be skipped."""

    @abstractmethod
    def untrained(self, seed: int = 0) -> Self:
        """The same architecture with fresh weights. Its GNN stays pre-trained."""

    @property
    @abstractmethod
    def probe_sites(self) -> list[str]:
        """Where probes look by default."""

    @property
    @abstractmethod
    def residual_sites(self) -> list[str]:
        """The residual stream from first to last, where erasure, steering and alignment act by default."""

    def describe(self) -> dict[str, Any]:
        return {"model": type(self).__name__, "world": self.world.describe(), "recipe": self.recipe, "seed": self.seed}

    def embed_graph(self, x: Tensor, graph: Tensor | None, everything: bool = False) -> Embedding | None:
        """The GNN's output for `predict`, or None for a model that has no use for it."""
        return None

    @property
    def first_trained_position(self) -> int:
        """The first position in a window whose prediction was trained."""
        last_only = (self.recipe or {}).get("short_context_loss") == "last"
        return self.window - 1 if last_only and self.window < self.world.steps - 1 else 0

    @property
    def term_sites(self) -> list[str]:
        """What each layer gives, which ablation and patching act on by default."""
        return [name for name in self.sites if "hook_" in name and name.endswith("_out")] or self.probe_sites

    def own_parameters(self) -> Iterator[tuple[str, nn.Parameter]]:
        """The weights that training may change."""
        return self.named_parameters()

    @property
    def matrices(self) -> set[str]:
        """The weights that Muon may take: those that map one hidden layer to another."""
        narrow = max(self.world.d_observation, 8)
        return {name for name, weight in self.own_parameters() if weight.ndim == 2 and min(weight.shape) > narrow}

    @property
    def hooked(self) -> bool:
        return any(site.hooked for site in self.sites.values())

    @property
    def gnn_sites(self) -> list[str]:
        """The sites through which everything from the GNN passes."""
        return [name for name in ("hook_gnn_nodes", "hook_gnn_edges") if name in self.hook_dict]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def hooked_by_user(self) -> bool:
        """A user's hook may index positions, so no shortcut that skips positions is taken while one is on."""
        return any(site.hooked_by_user for site in self.sites.values())

    @property
    def sites(self) -> dict[str, Site]:
        return self.hook_dict  # type: ignore[return-value]

    def rows_in_a_pass(self, steps: int) -> int:
        return max(1, TOKENS_IN_CACHE * (1 if self.device.type == "cpu" else 64) // steps)

    def switched_off(self, name: str) -> str | None:
        """The `cfg` switch that keeps a site from firing, if any."""
        return None

    def site(self, name: str) -> Site:
        if name not in self.sites:
            raise unknown("site", name, self.sites)
        if switch := self.switched_off(name):
            raise InputError(f"Site {name!r} fires only after model.set_{switch}(True).")
        return self.sites[name]

    def site_names(self, names: str | Sequence[str] | Callable[[str], bool] | None) -> list[str]:
        """The sites that a name, a list or a filter picks. Picking one that cannot fire, or none, is an error."""
        if names is None or callable(names):
            picked = [n for n in self.sites if not self.switched_off(n) and (names is None or names(n))]
        else:
            picked = [names] if isinstance(names, str) else list(dict.fromkeys(names))
        if not picked:
            raise InputError(f"No site was picked. This model has: {', '.join(self.sites)}.")
        for name in picked:
            self.site(name)
        return picked

    def add_hook(self, name: Any, *args: Any, **kwargs: Any) -> None:
        for picked in self.site_names(name):
            super().add_hook(picked, *args, **kwargs)

    def _enable_hook(self, name: Any, hook: Callable, dir: Any) -> None:
        for picked in self.site_names(name):
            super()._enable_hook(picked, hook, dir)

    def get_caching_hooks(
        self,
        names_filter: Any = None,
        incl_bwd: bool = False,
        device: Any = None,
        remove_batch_dim: bool = False,
        cache: dict | None = None,
        pos_slice: Any = None,
    ) -> tuple[dict, list, list]:
        saved = {} if cache is None else cache
        positions = Slice.unwrap(pos_slice)

        def saver(name: str, key: str) -> Record:
            def store(activation: Tensor) -> None:
                kept = activation.detach().to(device)
                if pos_slice is not None:
                    kept = positions.apply(kept, dim=self.sites[name].pos_dim)
                saved[key] = kept[0] if remove_batch_dim else kept

            return Record(store)

        names = self.site_names(names_filter)
        backward = [(name, saver(name, f"{name}_grad")) for name in names if incl_bwd]
        return saved, [(name, saver(name, name)) for name in names], backward

    def add_caching_hooks(self, names_filter: Any = None, *args: Any, **kwargs: Any) -> dict:
        return super().add_caching_hooks(self.site_names(names_filter), *args, **kwargs)

    def run_with_cache(self, x: Any, graph: Any = None, **options: Any) -> tuple[Tensor, ActivationCache]:  # type: ignore[override]
        run, shape = super().run_with_cache, list(getattr(x, "shape", ()))
        large = len(shape) == 3 and shape[0] > 2 * self.rows_in_a_pass(max(1, shape[1]))
        if not large or options.keys() - {"names_filter"} or self.hooked:
            prediction, saved = run(x, graph, **options)
            return prediction, self.cache_type(saved, self, has_batch_dim=not options.get("remove_batch_dim"))
        predictions, saved, start = [], {}, 0
        for part in self._parts(*self.checked(x, graph)):
            prediction, seen = run(*part, **options)
            saved = saved or {name: value.new_empty(len(x), *value.shape[1:]) for name, value in seen.items()}
            for name, value in seen.items():
                saved[name][start : start + len(value)] = value
            predictions.append(prediction)
            start += len(prediction)
        return torch.cat(predictions), self.cache_type(saved, self)

    def _parts(self, x: Tensor, graph: Tensor | None) -> list[tuple[Tensor, Tensor | None]]:
        """A batch in passes that stay in the processor's cache. A user's hook must see it whole."""
        size = self.rows_in_a_pass(x.shape[1])
        return [
            (x[row : row + size], None if graph is None else graph[row : row + size]) for row in range(0, len(x), size)
        ]

    def checked(self, x: Any, graph: Any, extra_steps: int = 0) -> tuple[Tensor, Tensor | None]:
        """Inputs as tensors on the model's device, with the graph spread over every trajectory and step."""
        like = next(self.parameters())
        x = torch.as_tensor(x).to(like, copy=True)
        if x.ndim != 3 or x.shape[-1] != self.world.d_observation or not x.numel():
            raise InputError(
                f"Observations must be [trajectory, step, {self.world.d_observation}], got {tuple(x.shape)}."
            )
        if not math.isfinite(x.sum().item()) and not x.isfinite().all():
            row, step, _ = (~x.isfinite()).nonzero()[0].tolist()
            raise InputError(f"Observations are NaN or infinite at trajectory {row}, step {step}.")
        if graph is None:
            return x, None
        graph, (rows, steps, _) = torch.as_tensor(graph).to(like), x.shape
        graph = graph[None, None] if graph.ndim == 2 else graph
        fits = graph.ndim == 4 and len(graph) in (1, rows)
        if not fits or not (graph.shape[1] == 1 or steps <= graph.shape[1] <= steps + extra_steps):
            raise InputError(
                f"A graph for observations of shape {tuple(x.shape)} must be [{rows}, {steps}, body, feature] "
                f"or [body, feature], got {tuple(graph.shape)}. Slice it as you slice the observations."
            )
        held = torch.arange(steps + extra_steps, device=like.device).clamp_max(graph.shape[1] - 1)
        return x, graph[:, held].expand(rows, -1, -1, -1)

    def forward(
        self, x: Float[Tensor, "batch pos observation"], graph: Float[Tensor, "*at body feature"] | None = None
    ) -> Float[Tensor, "batch pos coordinate"]:
        """The next position after each step, predicted from the window that ends there."""
        x, graph = self.checked(x, graph)
        if x.shape[1] <= self.window:
            if len(x) <= self.rows_in_a_pass(x.shape[1]) or self.hooked:
                return self.predict(x, graph)
            return torch.cat([self.predict(*part) for part in self._parts(x, graph)])
        if self.hooked:
            raise InputError(
                f"Hooks and caching take one window of at most {self.window} steps, got {x.shape[1]}. "
                f"Pass x[:, -{self.window}:] for the last window."
            )
        return self.slide(x, graph)

    def slide(self, x: Tensor, graph: Tensor | None) -> Tensor:
        """`forward`, unchecked. Hooks fire for each batch of windows."""
        embedding = self.embed_graph(x, graph) if x.shape[1] > self.window else None
        tensors = [x, graph, *(embedding or (None, None))]

        def run(parts: list[Any], last: bool) -> Tensor:
            x, graph, nodes, edges = parts
            return self.predict(x, graph, None if nodes is None else (nodes, edges), last)

        first = run([None if t is None else t[:, : self.window] for t in tensors], last=False)
        later = x.shape[1] - self.window
        if later <= 0:
            return first
        rows, ends = torch.cartesian_prod(torch.arange(len(x)), torch.arange(1, later + 1)).to(x.device).T
        steps = ends[:, None] + torch.arange(self.window, device=x.device)
        size = self.rows_in_a_pass(self.window)
        rest = [
            run([None if t is None else t[row[:, None], step] for t in tensors], last=True)[:, -1]
            for row, step in zip(rows.split(size), steps.split(size), strict=True)
        ]
        return torch.cat([first, einops.rearrange(torch.cat(rest), "(row end) d -> row end d", end=later)], 1)

    @torch.no_grad()
    def rollout(
        self,
        x: Float[Tensor, "batch pos observation"],
        steps: int = 50,
        graph: Tensor | None = None,
        *,
        later: Tensor | None = None,
    ) -> Float[Tensor, "batch steps coordinate"]:
        """Generate `steps` positions, feeding each back in. A graph that ends early keeps its last step.

        So do the columns that are not positions, unless `later` observations give them for each generated step.
        """
        if steps < 1:
            raise InputError(f"A rollout needs at least 1 step, got {steps}.")
        x, graph = self.checked(x, graph, steps)
        given = x.shape[1]
        x = torch.cat([x, x[:, -1:].expand(-1, steps, -1) if later is None else later.to(x)], 1)
        next_position = self.generator(len(x))
        for step in range(given, given + steps):
            position = next_position(x[:, :step], None if graph is None else graph[:, :step])
            x[:, step] = self.world.with_positions(x[:, step], position)
        return self.world.positions(x[:, given:])

    def generator(self, rows: int) -> Callable[[Tensor, Tensor | None], Tensor]:
        """A function from a history that grows by a step each call to the next position."""
        return self.predict_next

    def predict_next(self, x: Tensor, graph: Tensor | None) -> Tensor:
        """The position after the last step, from the window that ends there. Unchecked."""
        window = slice(-self.window, None)
        parts = self._parts(x[:, window], None if graph is None else graph[:, window])
        return torch.cat([self.predict(*part, last=True)[:, -1] for part in parts])
