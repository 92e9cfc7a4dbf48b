"""Any model with one site more: the features that a dictionary reads at one of its sites."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, Self

from torch import Tensor

from interp_physics.errors import InputError
from interp_physics.models.capabilities import Capability
from interp_physics.models.dictionary import Dictionary
from interp_physics.models.forecasts import Bins, Forecast
from interp_physics.models.hooks import Site
from interp_physics.models.inputs import Inputs
from interp_physics.models.model import Model
from interp_physics.models.site_words import site_words
from interp_physics.models.sites import SiteSpec


class Featured(Model):
    """It shares its weights and its other sites with the model inside."""

    def __init__(self, inner: Model, dictionary: Dictionary) -> None:
        super().__init__(inner.world, inner.window, seed=inner.seed)
        self.inner = inner
        self.dictionary = dictionary
        self.recipe = inner.recipe
        self.trained_on = inner.trained_on
        self.remarks = inner.remarks
        self.trained_elsewhere = inner.trained_elsewhere
        self.hook_input = inner.hook_input
        label = f"features of {site_words(inner.sites)[dictionary.site]}"
        spec = replace(inner.sites[dictionary.site], role="features", layer=None, axes=SiteSpec.axes, label=label)
        points = {}
        for name, point in inner.hook_dict.items():
            points[name] = point
            if name == dictionary.site:
                points[dictionary.features] = Site(**vars(spec))
        self.register_sites(points)

    def _through_features(self, before: Callable[[Tensor], Tensor] | None, activation: Tensor) -> Tensor:
        """Only a change of the features is written back, so what the dictionary misses stays as it was."""
        if before is not None:
            activation = before(activation)
        axis = self.sites[self.dictionary.site].token_axis
        tokens = activation.movedim(axis, 1)
        dictionary = self.dictionary.like(activation)
        features = dictionary.encode(tokens.flatten(2))
        edited = self.tap(dictionary.features, features)
        if edited is features:
            return activation
        return (tokens + ((edited - features) @ dictionary.directions).view(tokens.shape)).movedim(1, axis)

    def predict(self, inputs: Inputs) -> Forecast:
        if not self.hook_dict[self.dictionary.features].hooked:
            return self.inner.predict(inputs)
        if self.hooked_by_user:
            inputs = inputs.asking(inputs.positions)
        point = self.hook_dict[self.dictionary.site]
        before = point.intercept
        point.intercept = partial(self._through_features, before)
        try:
            return self.inner.predict(inputs)
        finally:
            point.intercept = before

    def forecast(self, inputs: Inputs) -> Forecast:
        return self.predict(inputs)

    @property
    def capabilities(self) -> frozenset[Capability]:
        return self.inner.capabilities - {"replayable", "trainable", "storable"}

    def untrained(self, seed: int = 0) -> Self:
        """The same dictionary on the untrained model."""
        return type(self)(self.inner.untrained(seed), self.dictionary)

    def describe(self) -> dict[str, Any]:
        described = self.inner.describe()
        return described | {"dictionaries": [*described.get("dictionaries", []), self.dictionary.provenance]}

    @property
    def probe_sites(self) -> list[str]:
        return [*self.inner.probe_sites, self.dictionary.features]

    def _inner_sites(self, names: Sequence[str]) -> list[str]:
        return [self.dictionary.site if name == self.dictionary.features else name for name in names]

    def precompute(self, inputs: Inputs, sites: Sequence[str] = ()) -> Inputs:
        return self.inner.precompute(inputs, self._inner_sites(sites))

    def switched_off(self, name: str) -> str | None:
        return self.inner.switched_off(*self._inner_sites([name]))

    def switched_on(self, names: Sequence[str]) -> AbstractContextManager:
        return self.inner.switched_on(self._inner_sites(names))

    # All else is the inner model's.

    def tokenise(self, inputs: Inputs) -> Inputs:
        return self.inner.tokenise(inputs)

    def forecast_positions(self, steps: int) -> Sequence[int]:
        return self.inner.forecast_positions(steps)

    def head_writes(self, site: str, heads: Tensor) -> Tensor | None:
        return self.inner.head_writes(site, heads)

    def head_reads(self, site: str) -> Callable[[Tensor], Tensor] | None:
        return self.inner.head_reads(site)

    def read_out(self, inputs: Inputs, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.inner.read_out(inputs, terms)

    def bin_embeddings(self) -> tuple[Bins, Tensor]:
        return self.inner.bin_embeddings()

    def _like(self) -> Tensor:
        return self.inner._like()

    first_trained_position = property(lambda self: self.inner.first_trained_position)
    residual_sites = property(lambda self: self.inner.residual_sites)
    term_sites = property(lambda self: self.inner.term_sites)
    gnn_sites = property(lambda self: self.inner.gnn_sites)


def with_features(model: Model, dictionary: Dictionary) -> Featured:
    """The same model with one site more, `dictionary.features`, for any analysis and any hook.

    Its predictions are unchanged. An edit of the features moves the site that they are read from by the same amount
    along their directions. The model that you gave is left as it is.
    """
    if not isinstance(model, Model) or not isinstance(dictionary, Dictionary):
        raise InputError("`with_features` takes a model, and a dictionary from `fit_dictionary` or `load_dictionary`.")
    model.site_names(dictionary.site)
    if dictionary.features in model.sites:
        raise InputError(f"This model has features at {dictionary.site} already. Start from the model without them.")
    return Featured(model, dictionary)
