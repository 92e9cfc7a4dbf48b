"""The seam between models and analyses. An adapter subclasses `Model`, declares its sites and writes `forecast`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformer_lens import ActivationCache

from interp_physics.errors import InputError, Unsupported, unknown
from interp_physics.models import caching, windows
from interp_physics.models.capabilities import NEEDS, Capability
from interp_physics.models.forecasts import Bins, Forecast
from interp_physics.models.hooks import Edits, Hooked, Site
from interp_physics.models.inputs import Inputs, checked_inputs
from interp_physics.models.modes import in_mode
from interp_physics.models.pass_size import Size
from interp_physics.models.replay import Replay
from interp_physics.models.sites import OUTPUT_ROLES, STEPS, STREAM_ROLES, SiteSpec
from interp_physics.worlds.base import World
from interp_physics.worlds.trajectories import Trajectories

INPUT = "hook_input"
"""The site that every model has: the observations, before anything reads them."""


def versions(weights: Iterable[Tensor]) -> list[int]:
    """Counters that rise when a weight is changed in place."""
    return [0 if weight.is_inference() else weight._version for weight in weights]


class Model(Hooked, ABC):
    """Maps a window of observations to forecasts of the next position, through named sites."""

    cache_type: type[ActivationCache] = ActivationCache
    remarks: tuple[str, ...] = ()
    """What a reader of results should know about how this model reads and predicts."""
    trained_elsewhere = False
    """Whether it learned from other data than its world's, so that the world's ranges are not what it saw."""

    def __init__(
        self,
        world: World,
        window: int,
        sites: Mapping[str, SiteSpec] | None = None,
        capabilities: Collection[Capability] = (),
        seed: int = 0,
    ) -> None:
        """`window` is the most steps that one pass reads. `sites` are in the order in which a pass reaches them."""
        super().__init__()
        for name in set(capabilities) - NEEDS.keys():
            raise unknown("capability", name, NEEDS)
        self.world = world
        self.window = window
        self.seed = seed
        self.declared = frozenset(capabilities)
        self.recipe: dict[str, Any] | None = None
        """How the model was trained, if it was trained here."""
        self.trained_on: Tensor | None = None
        """What identifies the trajectories that it was trained on, where they were given."""
        specs = {INPUT: SiteSpec("input", stream=STEPS), **(sites or {})}
        self.register_sites({name: Site(**vars(spec)) for name, spec in specs.items()})
        self.hook_input = self.hook_dict[INPUT]

    # What an adapter writes. Only `forecast` is needed.

    @abstractmethod
    def forecast(self, inputs: Inputs) -> Forecast:
        """The forecasts at `inputs.positions`, which may be none. Each site is passed once, with `tap`."""

    def tokenise(self, inputs: Inputs) -> Inputs:
        """Turn a window into the model's own tokens, with `inputs.tokenised`. By default a step is a token."""
        return inputs

    def forecast_positions(self, steps: int) -> Sequence[int]:
        """Where one pass over so many steps forecasts cheaply. Any other position gets a window that ends there."""
        return range(steps) if "causal" in self.declared else [steps - 1]

    def reinitialised(self, seed: int) -> Self:
        """For a "re-initialisable" model: a copy with the weights that training would start from."""
        raise NotImplementedError

    def head_writes(self, site: str, heads: Tensor) -> Float[Tensor, "*points head feature"] | None:
        """What each head adds to the residual stream, given a site of role "heads". None leaves them together."""
        return None

    def head_reads(self, site: str) -> Callable[[Tensor], Tensor] | None:
        """For a site of queries, keys or values whose reader has no heads: the map to it from a copy of the stream for
        each head, or one for all, as [trajectory, token, head, feature]. Any bias may be left out. None leaves the
        heads with one reader."""
        return None

    def read_out(self, inputs: Inputs, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        """For a "linear read-out": from the last token's residual terms, parts that sum to the last prediction."""
        raise NotImplementedError

    def bin_embeddings(self) -> tuple[Bins, Float[Tensor, "column bin feature"]]:
        """For "bin embeddings": the bins of each column of an observation, and the embedding of each."""
        raise NotImplementedError

    def replay(self, inputs: Inputs, sites: Sequence[str]) -> Replay:
        """For a "replayable" model: a kept run whose branches cost less than whole passes."""
        raise NotImplementedError

    def skippable_blocks(self, steps: int) -> Sequence[nn.Module]:
        """The module behind each "block output" site, if in a pass of so many steps it gives that and does no more."""
        return ()

    def precompute(self, inputs: Inputs, sites: Sequence[str] = ()) -> Inputs:
        """Fill `inputs.by_step`, which overlapping windows and repeated runs share. `sites` are to be hooked."""
        return inputs

    def stepper(self, rows: int, edits: Edits) -> Callable[[Inputs], Tensor]:
        """A function from a history that grows by a step each call to the next position. It may keep a cache."""
        return partial(windows.predict_next, self, edits=edits)

    def describe(self) -> dict[str, Any]:
        return {"model": type(self).__name__, "world": self.world.describe(), "recipe": self.recipe, "seed": self.seed}

    def own_parameters(self) -> Iterator[tuple[str, nn.Parameter]]:
        """The weights that training may change."""
        return self.named_parameters()

    def weight_versions(self) -> list[int]:
        return versions(self.parameters())

    @property
    def matrices(self) -> set[str]:
        """The weights that Muon may take: those that map one hidden layer to another."""
        narrow = max(self.world.d_observation, 8)
        return {name for name, weight in self.own_parameters() if weight.ndim == 2 and min(weight.shape) > narrow}

    # Where analyses act by default. An adapter may choose otherwise.

    @property
    def first_trained_position(self) -> int:
        """The first position in a window whose forecast was trained."""
        last_only = (self.recipe or {}).get("short_context_loss") == "last"
        return self.window - 1 if last_only and self.window < self.world.steps - 1 else 0

    @property
    def residual_sites(self) -> list[str]:
        """The residual stream from first to last, for erasure, steering and alignment."""
        return self.sites_of(*STREAM_ROLES) or self.sites_of("hidden") or [INPUT]

    @property
    def probe_sites(self) -> list[str]:
        return self.sites_of("embedding", "hidden", *STREAM_ROLES, *OUTPUT_ROLES) or [INPUT]

    @property
    def term_sites(self) -> list[str]:
        """What each layer gives, for ablation and patching."""
        return self.sites_of(*OUTPUT_ROLES) or self.probe_sites

    @property
    def gnn_sites(self) -> list[str]:
        """The sites through which everything from a GNN passes."""
        return self.sites_of("GNN nodes", "GNN edges")

    # What analyses call.

    @property
    def capabilities(self) -> frozenset[Capability]:
        """Those that are declared, and those that the sites show."""
        shown: dict[Capability, list[str]] = {"attention": self.sites_of("pattern"), "GNN branch": self.gnn_sites}
        return self.declared | {capability for capability, sites in shown.items() if sites}

    def learning(self) -> AbstractContextManager[None]:
        """Training mode, for as long as it is trained."""
        return in_mode(self, True)

    def require(self, capability: Capability, work: str) -> None:
        if capability not in self.capabilities:
            raise Unsupported(f"{work} needs {NEEDS[capability]}, which this model does not offer.")

    def untrained(self, seed: int = 0) -> Self:
        """The same architecture with fresh weights. A GNN stays pre-trained."""
        self.require("re-initialisable", "The untrained control")
        return self.reinitialised(seed)

    def encode(self, trajectories: Trajectories, sites: Sequence[str] = ()) -> Inputs:
        """Trajectories of at most one window, on the model's device. Naming the `sites` to be hooked may save time."""
        if trajectories.steps > self.window:
            raise InputError(f"One pass reads at most {self.window} steps, got {trajectories.steps}.")
        with torch.no_grad():
            inputs = self.precompute(self.checked(trajectories.observations, trajectories.graph), sites)
        return self.tokenise(inputs.asking(self.forecast_positions(inputs.steps)))

    def run(
        self, inputs: Inputs, edits: Edits | None = None, read: Sequence[str] = ()
    ) -> tuple[Forecast, dict[str, Tensor]]:
        """One pass: its forecast, and the activations at `read` as [trajectory, token, ...], after any edit."""
        if not set(inputs.positions) <= set(self.forecast_positions(inputs.steps)):
            raise Unsupported("This model does not forecast all of these steps in one pass. Choose one step.")
        if inputs.tokens is None:
            inputs = self.tokenise(inputs)
        with self.intercepting(inputs, edits or {}, read) as seen:
            return self.predict(inputs), seen

    def predict(self, inputs: Inputs) -> Forecast:
        """One pass, unchecked."""
        inputs = self.admitted(inputs)
        return self.forecast(self.tokenise(inputs) if inputs.tokens is None else inputs)

    def admitted(self, inputs: Inputs) -> Inputs:
        """The inputs after their own site. If they are changed there, nothing that was made of them is kept."""
        observations = self.hook_input(inputs.observations)
        if observations is inputs.observations:
            return inputs
        changed = replace(inputs, observations=observations, tokens=None)
        return self.precompute(changed) if inputs.by_step else changed

    @property
    def device(self) -> torch.device:
        return self._like().device

    @property
    def dtype(self) -> torch.dtype:
        """That of inputs, activations and forecasts. Half precision cannot hold a coordinate, so it is never that."""
        return torch.promote_types(self._like().dtype, torch.float32)

    def _like(self) -> Tensor:
        weight = next(self.parameters(), None)
        return torch.empty(0) if weight is None else weight

    def checked(self, x: Any, graph: Any = None, extra_steps: int = 0) -> Inputs:
        like = torch.empty(0, dtype=self.dtype, device=self.device)
        return checked_inputs(x, graph, self.world.d_observation, like, extra_steps)

    @cached_property
    def size(self) -> Size:
        return Size.of(self)

    def rows_in_a_pass(self, steps: int) -> int:
        return self.size.rows(steps, self.device)

    # What users call.

    def forward(
        self, x: Float[Tensor, "batch pos observation"], graph: Float[Tensor, "*at body feature"] | None = None
    ) -> Float[Tensor, "batch pos coordinate"]:
        """The next position after each step, predicted from the window that ends there.

        In the first window, a model that does not forecast every step in one pass gives only those that it does.
        """
        return windows.forward(self, self.checked(x, graph))

    def run_with_cache(self, x: Any, graph: Any = None, **options: Any) -> tuple[Tensor, ActivationCache]:  # type: ignore[override]
        """The predictions and every site's activation, with the options of TransformerLens.

        `incl_bwd` adds gradients, of the squared error on `x` itself, or of `loss=`, a function of the predictions.
        """
        prediction, saved = caching.cached(self, self.checked(x, graph), **options)
        return prediction, self.cache_type(saved, self, has_batch_dim=not options.get("remove_batch_dim"))

    @torch.no_grad()
    def rollout(
        self,
        x: Float[Tensor, "batch pos observation"],
        steps: int = 50,
        graph: Tensor | None = None,
        *,
        later: Tensor | None = None,
        edits: Edits | None = None,
    ) -> Float[Tensor, "batch steps coordinate"]:
        """Generate `steps` positions, feeding each back in. A graph that ends early keeps its last step.

        So do the columns that are not positions, unless `later` observations give them for each generated step.
        `edits` act in every pass, and must treat all tokens alike.
        """
        if steps < 1:
            raise InputError(f"A rollout needs at least 1 step, got {steps}.")
        return windows.generate(self, self.checked(x, graph, steps), steps, later, edits or {})
