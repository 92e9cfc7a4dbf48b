"""`hf:NAME`: which adapter a pretrained model gets."""

from importlib import import_module
from typing import Any

from interp_physics.errors import InputError, Unsupported, missing_extra
from interp_physics.models.adapters.hub import Source
from interp_physics.models.model import Model
from interp_physics.worlds.base import World

_BOLT = "ChronosBoltModelForForecasting"
_CHRONOS_2 = "Chronos2Model"


def _adapters(module: str, library: str, extra: str, name: str) -> Any:
    try:
        return import_module(f"{__package__}.{module}")
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != library.partition("-")[0]:
            raise
        raise missing_extra(name, library, extra) from None


def load_pretrained(name: str, world: World | None, **options: Any) -> Model:
    if not isinstance(world, World):
        raise InputError(
            f"hf:{name} was not trained in any of these worlds, so it needs one to work in: "
            '`world=ip.world("kepler")`, or `--world kepler`.'
        )
    source = Source.of(name)
    if source.architecture in (_BOLT, _CHRONOS_2):
        adapters = _adapters("chronos", "chronos-forecasting", "chronos", name)
        kind = adapters.Bolt if source.architecture == _BOLT else adapters.Chronos2
        return kind.load(source, world, **options)
    if "chronos_config" in source.config:
        raise Unsupported(
            f"{name} is a {source.architecture}. Of the Chronos families, only Chronos-Bolt and Chronos-2 are "
            "supported, and the original Chronos (chronos-t5), which draws samples, is not. "
            "Try hf:amazon/chronos-bolt-tiny."
        )
    return _adapters("language", "transformers", "language", name).Language.load(source, world, **options)
