"""Causal language models, which read a window as text and write the next step digit by digit."""

import copy
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
import transformers
from jaxtyping import Float, Int
from torch import Tensor

from interp_physics.errors import InputError, Unsupported
from interp_physics.models.adapters.backbones import backbone_of
from interp_physics.models.adapters.foreign import Pretrained, chosen_window, positions_first
from interp_physics.models.adapters.hub import Source
from interp_physics.models.capabilities import Capability
from interp_physics.models.codecs.digits import Scale, Spelling
from interp_physics.models.forecasts import Forecast, Penalty, Points, squared
from interp_physics.models.inputs import Inputs, Spans
from interp_physics.models.sites import SiteSpec
from interp_physics.models.taps import Tap, tapped
from interp_physics.worlds.base import World

WINDOW = 12
"""Steps, by default. Each prediction reads its whole window, at about 5 tokens a number."""
_TOKENS_IN_A_PASS = 2048
"""Writing a token reads every weight, however few the rows, so rows share that."""

Choice = Callable[[int, Float[Tensor, "trajectory 10"]], Int[Tensor, "trajectory"]]
"""From a digit's index in the answer, and the log-probabilities of 0 to 9 there, to the digit."""


@dataclass(frozen=True)
class _Prompted:
    """A model that has read a window."""

    model: "Language"
    logits: Float[Tensor, "trajectory vocabulary"]
    memory: Any

    @torch.no_grad()
    def answer(
        self, choose: Choice
    ) -> tuple[Int[Tensor, "trajectory 1 coordinate digit"], Float[Tensor, "trajectory 1"]]:
        """The next positions' digits, and their log-probability. Only a digit can stand where a digit belongs."""
        spelling = self.model.spelling
        coordinates = len(self.model.world.position_columns)
        places = spelling.places[: coordinates * self.model.scale.digits]
        numerals = torch.tensor(spelling.digits, device=self.logits.device)
        logits = self.logits
        memory = copy.deepcopy(self.memory)
        digits: list[Tensor] = []
        total = logits.new_zeros(len(logits), 1, dtype=torch.float64)
        for place in range(places[-1] + 1):
            if place in places:
                chances = logits[:, numerals].double().log_softmax(-1)
                digits.append(choose(len(digits), chances))
                total += chances.gather(1, digits[-1][:, None])
                tokens = numerals[digits[-1]]
            else:
                tokens = numerals.new_full([len(logits)], spelling.template[place])
            if place < places[-1]:
                logits, memory = self.model.read_on(tokens[:, None], memory)
        return torch.stack(digits, 1).view(len(logits), 1, coordinates, -1), total


class Written(Forecast):
    """`mean` takes the likeliest digit each time. The density is even within each level of the last digit."""

    def __init__(self, mean: Points, prompted: _Prompted) -> None:
        super().__init__(mean)
        self.prompted = prompted

    def _log_probability(self, truth: Points) -> Float[Tensor, "trajectory position"]:
        digits = self.prompted.model.scale.write(truth).flatten(1)
        return self.prompted.answer(lambda index, _: digits[:, index])[1]

    def loss(self, truth: Points, penalty: Penalty = squared) -> Tensor:
        """The cross-entropy of a coordinate's digits."""
        return -self._log_probability(truth).to(self.mean) / truth.shape[-1]

    def log_prob(self, truth: Points) -> Tensor:
        scale = self.prompted.model.scale
        density = self._log_probability(truth) - sum(map(math.log, scale.width[: truth.shape[-1]]))
        return density.masked_fill(scale.outside(truth).any(-1), -math.inf).to(self.mean)

    def sample(self, rng: torch.Generator) -> Points:
        def draw(_: int, chances: Tensor) -> Tensor:
            return torch.multinomial(chances.exp().cpu(), 1, generator=rng)[:, 0].to(chances.device)

        within = torch.rand(self.mean.shape, generator=rng).to(self.mean.device)
        return self.prompted.model.scale.read(self.prompted.answer(draw)[0], within).to(self.mean)


def _causal_kind(source: Source) -> Any:
    """The class that transformers has for it. A repository's own code is never run."""
    family = str(source.config.get("model_type"))
    if family not in transformers.CONFIG_MAPPING:
        raise Unsupported(
            f"{source.name} is of a type that transformers does not know ({family}), and a repository's own code is "
            "never run. An interp-physics checkpoint is loaded without 'hf:'."
        )
    kind: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(transformers.CONFIG_MAPPING[family], None)
    if kind is None or kind.__name__ != source.architecture:
        raise Unsupported(
            f"{source.name} is a {source.architecture}, which is neither a causal language model nor a Chronos "
            "forecaster. For a module that predicts positions, use `ip.wrap`."
        )
    return kind


def _blocks_of(network: Any) -> tuple[dict[str, SiteSpec], dict[str, Tap]]:
    """Of a family whose blocks' insides are not known: the embedding, and what each block gives."""
    sites = {"hook_embed": SiteSpec("embedding")}
    taps = {"hook_embed": Tap(network.get_input_embeddings())}
    lists = [module for module in network.modules() if isinstance(module, torch.nn.ModuleList)]
    for layer, block in enumerate(lists[0] if lists else []):
        sites[f"blocks.{layer}.hook_resid_post"] = SiteSpec("block output", layer)
        taps[f"blocks.{layer}.hook_resid_post"] = Tap(block)
    return sites, taps


class Language(Pretrained):
    """Its sites see the window's text. The digits that it then writes attend to that text as it was edited."""

    def __init__(self, network: Any, name: str, world: World, window: int, scale: Scale, spelling: Spelling) -> None:
        backbone = backbone_of(network.base_model)
        capabilities: list[Capability] = ["causal"]
        if backbone is None:
            sites, taps = _blocks_of(network)
        else:
            sites = backbone.sites
            taps = backbone.taps
            capabilities.append("residual graph")
        super().__init__(network, name, world, window, sites, capabilities)
        self.backbone = backbone
        self.taps = taps
        self.scale = scale
        self.spelling = spelling
        self.remarks = (
            f"The model reads the last {window} steps as text, with {scale.digits} digits a number, and writes the "
            f"likeliest digits of the next step. The last digit of {scale.names[0]} is worth {scale.width[0]:.3g}. "
            "Parroting searches the whole past, so the model may fare better with a longer window in ip.load.",
            "Probes, erasure and steering act at the token that ends a step. Later tokens can read the digits "
            "themselves, and so go round that one. A change after the last block reaches only the first digit.",
        )
        recurrent = "cache_params" in inspect.signature(network.forward).parameters
        self.memory_name = "cache_params" if recurrent else "past_key_values"

    @classmethod
    def load(
        cls,
        source: Source,
        world: World,
        window: int | None = None,
        digits: int | None = None,
        reach: float | None = None,
    ) -> Self:
        kind = _causal_kind(source)
        scale = Scale.of(world, positions_first(world), digits, reach)
        folder = source.folder()
        try:
            tokeniser = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise InputError(f"The tokeniser of {source.name} cannot be read: {error}") from None
        spelling = Spelling.of(tokeniser, world.d_observation, scale.digits)
        network = source.network(kind, folder)
        context = getattr(network.config, "max_position_embeddings", None) or 2**30
        # The answer takes the place of one step.
        most = max(0, (context - len(spelling.start)) // len(spelling.template) - 1)
        window = chosen_window(window, min(WINDOW, world.steps - 1), most, source.name)
        return cls(network, source.name, world, window, scale, spelling)

    def reinitialised(self, seed: int) -> Self:
        return type(self)(
            self.fresh_network(seed), self.source_name, self.world, self.window, self.scale, self.spelling
        )

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "digits": self.scale.digits, "low": self.scale.low, "level": self.scale.width}

    @property
    def residual_sites(self) -> list[str]:
        """Block outputs alone. A step's last token is always the same, so before them it holds nothing."""
        return self.sites_of("block output") or super().residual_sites

    @property
    def probe_sites(self) -> list[str]:
        return self.residual_sites

    def head_writes(self, site: str, heads: Tensor) -> Tensor | None:
        return None if self.backbone is None else self.backbone.head_writes(site, heads)

    def forecast_positions(self, steps: int) -> Sequence[int]:
        return [steps - 1]

    def rows_in_a_pass(self, steps: int) -> int:
        return max(super().rows_in_a_pass(steps), _TOKENS_IN_A_PASS // (steps * len(self.spelling.template)))

    def tokenise(self, inputs: Inputs) -> Inputs:
        digits = self.scale.write(inputs.observations[..., positions_first(self.world)])
        spans = Spans.even(inputs.steps, len(self.spelling.template), before=len(self.spelling.start))
        return inputs.tokenised(self.spelling.tokens(digits), tokens=spans)

    def read_on(self, tokens: Int[Tensor, "trajectory token"], memory: Any) -> tuple[Tensor, Any]:
        """The logits after these tokens, and the network's cache with them in it."""
        output = self.network(tokens, use_cache=True, logits_to_keep=1, **{self.memory_name: memory})
        return output.logits[:, -1], output[self.memory_name]

    @torch.no_grad()
    def forecast(self, inputs: Inputs) -> Forecast:
        self.scale.check(inputs.observations[..., positions_first(self.world)])
        with tapped(self, self.taps, len(inputs)):
            prompted = _Prompted(self, *self.read_on(inputs.tokens, None))
        if not inputs.positions:
            return Forecast(self.world.positions(inputs.observations[:, :0]))
        digits, _ = prompted.answer(lambda _, chances: chances.argmax(-1))
        return Written(self.scale.read(digits).to(self.dtype), prompted)
