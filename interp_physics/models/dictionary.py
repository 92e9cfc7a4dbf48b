"""A dictionary: directions in one site's activations, of which a few make up each token."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics import files
from interp_physics.errors import InputError
from interp_physics.models import checkpoint

FORMAT_VERSION = 1
_CONFIG = "dictionary.json"
_WEIGHTS = "dictionary.safetensors"
_TENSORS = ("centre", "encoder", "bias", "directions", "fitted_on")


@dataclass(frozen=True, eq=False, repr=False)
class Dictionary:
    """An activation, flattened, is near `centre + features @ directions`. `fit_dictionary` makes one."""

    site: str
    centre: Float[Tensor, "width"]
    encoder: Float[Tensor, "width feature"]
    bias: Float[Tensor, "feature"]
    directions: Float[Tensor, "feature width"]
    """Each of length 1."""
    active: int | None
    """At most so many features are above zero at a token, and the rest are zero. None is a plain change of axes."""
    fitted_on: Float[Tensor, "trajectory landmark"] = field(default_factory=lambda: torch.empty(0, 0))
    """What identifies the trajectories that it was fitted on."""
    provenance: dict[str, Any] = field(default_factory=dict)
    """The model, and how the dictionary was fitted."""

    @classmethod
    def of_axes(cls, site: str, centre: Tensor, axes: Float[Tensor, "axis width"]) -> Self:
        """Orthonormal axes, such as the neurons or the principal components."""
        return cls(site, centre, axes.T, torch.zeros_like(axes[:, 0]), axes, None)

    def __len__(self) -> int:
        return len(self.directions)

    def __repr__(self) -> str:
        return f"Dictionary({len(self)} features of {self.site}, {self.active or 'all'} active)"

    @property
    def features(self) -> str:
        """The name of the site that `with_features` adds."""
        return f"{self.site}.hook_features"

    def encode(self, activations: Float[Tensor, "*token width"]) -> Float[Tensor, "*token feature"]:
        if activations.shape[-1] != len(self.centre):
            raise InputError(
                f"This dictionary reads {len(self.centre)} numbers a token at {self.site}, and was given "
                f"{activations.shape[-1]}. It belongs to another model."
            )
        every = (activations - self.centre) @ self.encoder + self.bias
        if self.active is None:
            return every
        values, indices = every.topk(self.active, sorted=False)
        return torch.zeros_like(every).scatter(-1, indices, values.relu())

    def decode(self, features: Float[Tensor, "*token feature"]) -> Float[Tensor, "*token width"]:
        return self.centre + features @ self.directions

    def like(self, other: Tensor) -> Self:
        """On that tensor's device, and in its precision."""
        moved: dict[str, Any] = {name: getattr(self, name).to(other) for name in _TENSORS if name != "fitted_on"}
        return replace(self, **moved)

    def save(self, folder: str | Path) -> None:
        """Write safetensors and a JSON config to a new or empty folder."""
        config = {"format_version": FORMAT_VERSION, "site": self.site, "active": self.active}
        with files.new_folder(Path(folder).expanduser()) as draft:
            checkpoint.write_tensors(draft / _WEIGHTS, {name: getattr(self, name).clone() for name in _TENSORS})
            files.write(draft / _CONFIG, json.dumps(config | {"provenance": self.provenance}, indent=2) + "\n")


def _is_whole(config: dict[str, Any], tensors: dict[str, Tensor]) -> bool:
    if set(tensors) != set(_TENSORS) or tensors["directions"].ndim != 2 or not isinstance(config.get("site"), str):
        return False
    count, width = tensors["directions"].shape
    shapes = {"centre": (width,), "encoder": (width, count), "bias": (count,)}
    fits = all(tensors[name].shape == shape for name, shape in shapes.items())
    return fits and config.get("active", 0) in (None, *range(1, count + 1))


def load_dictionary(folder: str | Path) -> Dictionary:
    """Open what `Dictionary.save` wrote. This needs no sae-lens."""
    folder = Path(folder).expanduser()
    config = files.read_versioned(folder / _CONFIG, FORMAT_VERSION)
    tensors = checkpoint.read_tensors(folder / _WEIGHTS)
    if not _is_whole(config, tensors):
        raise InputError(f"The dictionary in {folder} is damaged: its weights and its config do not fit together.")
    return Dictionary(config["site"], active=config["active"], provenance=config.get("provenance", {}), **tensors)
