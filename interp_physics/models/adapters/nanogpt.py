"""Import a nanoGPT-style state dict with continuous maps in and out, as a hooked transformer."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from interp_physics.errors import InputError
from interp_physics.models.checkpoint import read_tensors
from interp_physics.models.native.config import ModelConfig
from interp_physics.models.native.transformer import Transformer
from interp_physics.worlds.base import World

_PREFIXES = re.compile(r"^(_orig_mod\.|module\.|transformer\.)+")
_IN_A_BLOCK = {"attn.c_proj": "attn.out", "mlp.c_fc": "mlp.up", "mlp.c_proj": "mlp.out"}


def _read(path: Path) -> Any:
    if path.suffix == ".safetensors":
        return read_tensors(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError, IndexError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is cut off, or holds more than tensors"
        raise InputError(f"Cannot load {path} as weights only: {cause}. Save the model's state_dict().") from None


def _map_of_shape(theirs: dict[str, Tensor], shape: tuple[int, int], role: str) -> str:
    """The maps in and out have no fixed names, so they are known by their shapes."""
    found = [key for key, weight in theirs.items() if weight.shape == shape and key.endswith(".weight")]
    if len(found) != 1:
        raise InputError(f"This world needs one {role} map of shape {shape}; the weights have {len(found)}.")
    return found[0].removesuffix(".weight")


def from_nanogpt(
    weights: str | Path | Mapping[str, Any], world: World, *, n_heads: int, activation: Literal["gelu", "silu"]
) -> Transformer:
    """Weights do not say how many heads there are or what the MLP's activation is. nanoGPT's own is "gelu".

    `weights` is a state dict, a checkpoint that has one under "model", or a `.pt` or `.safetensors` file of
    either. Nothing in a file is run. Missing biases are zero.
    """
    given = _read(Path(weights)) if isinstance(weights, str | Path) else weights
    given = given.get("model", given) if isinstance(given, Mapping) else given
    if not isinstance(given, Mapping) or not all(isinstance(value, Tensor) for value in given.values()):
        raise InputError('The weights must be a state dict, or a checkpoint that has one under "model".')
    # `attn.bias` is nanoGPT's causal mask.
    theirs = {_PREFIXES.sub("", key): value for key, value in given.items() if not key.endswith(".attn.bias")}

    def take(name: str, ours: tuple[str, str]) -> dict[str, Tensor]:
        if f"{name}.weight" not in theirs:
            raise InputError(f"The weights lack {name}.weight, so they are not those of a nanoGPT.")
        weight = theirs.pop(f"{name}.weight")
        return dict(zip(ours, (weight, theirs.pop(f"{name}.bias", weight.new_zeros(len(weight)))), strict=True))

    def linear(name: str, ours: str) -> dict[str, Tensor]:
        return take(name, (f"{ours}.weight", f"{ours}.bias"))

    state = {"W_pos": take("wpe", ("W_pos", ""))["W_pos"]} | take("ln_f", ("ln_final.w", "ln_final.b"))
    layers, (context, d_model) = sum(key.endswith(".c_attn.weight") for key in theirs), state["W_pos"].shape
    for layer in range(layers):
        source, block = f"h.{layer}", f"blocks.{layer}"
        for n in "12":
            state |= take(f"{source}.ln_{n}", (f"{block}.ln{n}.w", f"{block}.ln{n}.b"))
        for name, ours in _IN_A_BLOCK.items():
            state |= linear(f"{source}.{name}", f"{block}.{ours}")
        for kind, joined in take(f"{source}.attn.c_attn", ("weight", "bias")).items():
            names = [f"{block}.attn.{part}.{kind}" for part in ("query", "key", "value")]
            state |= zip(names, joined.chunk(3), strict=True)
    state |= linear(_map_of_shape(theirs, (d_model, world.d_observation), "input"), "embed")
    state |= linear(_map_of_shape(theirs, (len(world.position_columns), d_model), "output"), "unembed")
    if theirs:
        raise InputError(f"A nanoGPT has no place for {', '.join(theirs)}. Use `ip.wrap` for this model.")

    sizes: dict[str, Any] = {
        "context": min(context, world.steps),
        "n_layers": layers,
        "n_heads": n_heads,
        "d_model": d_model,
    }
    model = Transformer(ModelConfig(**sizes, activation=activation), world)
    # It was trained on the observations as they are.
    model.centre.zero_()
    model.spread.fill_(1)
    try:
        model.load_state_dict(model.state_dict() | state | {"W_pos": state["W_pos"][: model.window]})
    except RuntimeError as error:
        raise InputError(f"The weights do not fit a nanoGPT of width {d_model}: {error}") from None
    return model
