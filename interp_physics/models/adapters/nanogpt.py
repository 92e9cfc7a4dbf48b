"""Import a nanoGPT-style state dict with continuous maps in and out, as a hooked transformer."""

import pickle
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from interp_physics import seeds
from interp_physics.errors import InputError
from interp_physics.models.adapters.wrapping.names import plain_name
from interp_physics.models.checkpoint import read_tensors
from interp_physics.models.native.config import ModelConfig
from interp_physics.models.native.transformer import Transformer
from interp_physics.models.poor_positions import TrainedAt, check_trained_at, poor_positions
from interp_physics.worlds.base import World

_STATE_KEYS = ("model", "state_dict", "model_state_dict")
_MASKS = (".attn.bias", ".attn.masked_bias")
_TRIAL = 64
"""Trajectories on which each position of the window is scored."""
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


def _state_dict(saved: Any) -> dict[str, Tensor]:
    """Without the prefix that leads to nanoGPT's own names, and without `attn.bias`, which is its causal mask."""
    if isinstance(saved, Mapping):
        saved = next((saved[key] for key in _STATE_KEYS if isinstance(saved.get(key), Mapping)), saved)
    if not isinstance(saved, Mapping) or not all(isinstance(value, Tensor) for value in saved.values()):
        raise InputError(f"The weights must be a state dict, or a checkpoint that has one under one of {_STATE_KEYS}.")
    named = {plain_name(key): value for key, value in saved.items() if not key.endswith(_MASKS)}
    prefix = next((key.removesuffix("wpe.weight") for key in named if key.endswith("wpe.weight")), "")
    return {key.removeprefix(prefix): value for key, value in named.items()}


def _setting(saved: Mapping[str, Any], their_name: str, name: str, given: Any) -> Any:
    """What the checkpoint says of itself comes before what the caller remembers."""
    arguments = saved.get("model_args")
    recorded = arguments.get(their_name) if isinstance(arguments, Mapping) else None
    if recorded is None and given is None:
        raise InputError(f"The weights do not tell `{name}`, and no `model_args` beside them do. Give it.")
    if recorded is None:
        return given
    if given not in (None, recorded):
        warnings.warn(
            f"`{name}` is {recorded!r}, as the checkpoint's `model_args` say, and not {given!r}.", stacklevel=3
        )
    return recorded


@torch.no_grad()
def _poor_positions(model: Transformer) -> str | None:
    window = model.world.sample(_TRIAL, seeds.derive(0, "import"))[:, : model.window + 1]
    positions = window.positions.double()
    errors = (model(window.observations[:, :-1]) - positions[:, 1:]).square().mean(-1)
    return poor_positions(errors, positions.diff(dim=1).square().mean(-1), range(model.window))


def from_nanogpt(
    weights: str | Path | Mapping[str, Any],
    world: World,
    *,
    n_heads: int | None = None,
    activation: Literal["gelu", "silu"] | None = None,
    trained_at: TrainedAt = "every",
) -> Transformer:
    """Weights do not say how many heads there are or what the MLP's activation is. nanoGPT's own is "gelu".

    `weights` is a state dict, a checkpoint that has one under "model", or a `.pt` or `.safetensors` file of
    either. A checkpoint's `model_args` decide what they name. Nothing in a file is run. Missing biases are zero.
    With `trained_at="last"`, only a window's last forecast is scored.
    """
    check_trained_at(trained_at)
    saved = _read(Path(weights).expanduser()) if isinstance(weights, str | Path) else weights
    theirs = _state_dict(saved)
    settings = {
        "n_heads": _setting(saved, "n_head", "n_heads", n_heads),
        "activation": _setting(saved, "activation", "activation", activation),
        "trained_at": trained_at,
    }

    def take(name: str, ours: tuple[str, str]) -> dict[str, Tensor]:
        if f"{name}.weight" not in theirs:
            raise InputError(f"The weights lack {name}.weight, so they are not those of a nanoGPT.")
        weight = theirs.pop(f"{name}.weight")
        return dict(zip(ours, (weight, theirs.pop(f"{name}.bias", weight.new_zeros(len(weight)))), strict=True))

    def linear(name: str, ours: str) -> dict[str, Tensor]:
        return take(name, (f"{ours}.weight", f"{ours}.bias"))

    state = {"W_pos": take("wpe", ("W_pos", ""))["W_pos"]} | take("ln_f", ("ln_final.w", "ln_final.b"))
    layers = sum(key.endswith(".c_attn.weight") for key in theirs)
    context, d_model = state["W_pos"].shape
    for layer in range(layers):
        source = f"h.{layer}"
        block = f"blocks.{layer}"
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

    config = ModelConfig(context=min(context, world.steps), n_layers=layers, d_model=d_model, **settings)
    model = Transformer(config, world)
    # It was trained on the observations as they are: unscaled, and without the sine and cosine of an angle.
    model.centre.zero_()
    model.spread.fill_(1)
    state["embed.weight"] = F.pad(state["embed.weight"], (0, model.embed.in_features - world.d_observation))
    try:
        model.load_state_dict(model.state_dict() | state | {"W_pos": state["W_pos"][: model.window]})
    except RuntimeError as error:
        raise InputError(f"The weights do not fit a nanoGPT of width {d_model}: {error}") from None
    if trained_at == "every" and world.can("simulate") and (text := _poor_positions(model)):
        warnings.warn(text, stacklevel=2)
    return model
