"""A pretrained model's files, from the Hugging Face hub or a folder. Only settings, text and safetensors are read."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import huggingface_hub
import torch
from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError

from interp_physics.errors import InputError

_CONFIG = "config.json"
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_FILES = ["*.json", "*.txt", "*.model", _WEIGHTS, "model-*.safetensors"]


def _download(name: str, patterns: list[str]) -> Path:
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*"))
    except (OSError, HFValidationError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name!r} is not a folder here, and could not be fetched from the Hugging Face hub. Check its name, the "
            f"connection and, for a gated model, `hf auth login`. The hub's client said: {cause}"
        ) from None


def _read_json(path: Path, name: str) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError):
        found = None
    if not isinstance(found, dict):
        raise InputError(f"{name} has no readable {path.name}, which a model in Hugging Face's format has.")
    return found


@dataclass(frozen=True)
class Source:
    """Its settings come first, so that a model that is refused costs no download of weights."""

    name: str
    config: dict[str, Any]
    local: Path | None

    @classmethod
    def of(cls, name: str) -> Self:
        folder = Path(name).expanduser()
        if not name or folder.is_file():
            raise InputError(f"After 'hf:' comes a model's name on the hub, or its folder, got {name!r}.")
        local = folder if folder.is_dir() else None
        return cls(name, _read_json((local or _download(name, [_CONFIG])) / _CONFIG, name), local)

    @property
    def architecture(self) -> str:
        """The class that the weights were saved from."""
        return str((self.config.get("architectures") or ["model of no stated architecture"])[0])

    def folder(self) -> Path:
        """With all the files that are needed. Libraries get only this, so they fetch and convert nothing."""
        if "quantization_config" in self.config:
            raise InputError(f"{self.name} is quantised, which is not supported. Use the model that it was made from.")
        folder = self.local or _download(self.name, _FILES)
        files = {self.config.get("transformers_weights") or _WEIGHTS}
        if not (folder / _WEIGHTS).is_file() and (folder / _INDEX).is_file():
            files = {*_read_json(folder / _INDEX, self.name).get("weight_map", {}).values()}
        if not files or not all(str(file).endswith(".safetensors") and (folder / file).is_file() for file in files):
            raise InputError(
                f"{self.name} does not have its weights as safetensors ({_WEIGHTS}, or all of its shards). "
                "Pickles (.bin, .pt, .pth) are never loaded, since they can run code."
            )
        return folder

    def network(self, kind: Any, folder: Path) -> Any:
        """An instance of a class of transformers's, in float32, with every weight from the files."""
        try:
            network, report = kind.from_pretrained(
                folder,
                dtype=torch.float32,
                attn_implementation="sdpa" if kind._supports_sdpa else "eager",
                use_safetensors=True,
                trust_remote_code=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        except (SafetensorError, OSError) as error:
            raise InputError(f"The weights of {self.name} are cut off or damaged ({error}).") from None
        # The library would give these random values and go on.
        if unfilled := sorted({*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}):
            raise InputError(
                f"The weights of {self.name} do not fit its {_CONFIG}: {unfilled[0]} is missing or misshapen."
            )
        return network.eval().requires_grad_(False)
