"""Stored descriptions of models, brought up to the present format as they are read. The files stay as they are."""

from typing import Any

FORMAT_VERSION = 2

# Version 1 left these out where they had these values.
_MODEL = {
    "architecture": "transformer",
    "inputs": "positions",
    "pixels": None,
    "residual_output": False,
    "position_encoding": "learned",
    "final_norm": True,
    "activation": "silu",
    "embed_std": 0.02,
}
_GNN = {"smooth": False, "readout": False}
_RECIPE: dict[str, Any] = {"loss": "mse", "mix": [], "clean_share": None, "shared_data": False}
_BUILT_IN_WORLDS = ("kepler", "field", "three-bodies", "balls", "recorded")


def migrated(saved: dict[str, Any]) -> dict[str, Any]:
    """A `config.json` or a `training.json`. Its `format_version` stays, to tell what it cannot have recorded."""
    if saved["format_version"] > 1:
        return saved
    model = {**_MODEL, **saved["model"]}
    if isinstance(model.get("gnn"), dict):
        model["gnn"] = {**_GNN, **model["gnn"]}
    built_in = saved["world"].get("name", "kepler") in _BUILT_IN_WORLDS
    if model.get("bottleneck") and not built_in:
        model["bottleneck_scale"] = saved["world"]["dt"] ** 2
    recipe = saved.get("recipe") and {**_RECIPE, **saved["recipe"]}
    return {**saved, "model": model, "recipe": recipe, "built_in_world": built_in, "behaviour": {}}
