"""Find out whether a model has learned a physical law: what it encodes, and what it uses.

Names are imported when first used, so that `import interp_physics` does not wait for torch.
"""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "errors": ["InputError"],
    "worlds.base": ["Trajectories", "World", "twins"],
    "worlds.system": ["System"],
    "worlds.read": ["read_trajectories", "from_arrays"],
    "worlds.registry": ["world"],
    "worlds.bayes": ["bayes_predictions"],
    "models.config": ["GraphConfig", "ModelConfig", "variant"],
    "models.checkpoint": ["load", "save", "snapshots"],
    "models.planted": ["planted"],
    "models.wrapped": ["wrap"],
    "models.nanogpt": ["from_nanogpt"],
    "training.recipe": ["recipe"],
    "training.pretrain": ["pretrain_gnn"],
    "training.loop": ["train_together"],
    "training.train": ["train", "train_seeds"],
    "training.swap": ["swap_law"],
    "training.run": ["TrainingDiverged"],
    "analysis.activations": ["cache", "open_cache"],
    "analysis.accuracy": ["evaluate"],
    "analysis.errors": ["error_by_step", "error_map"],
    "analysis.transfer": ["law_transfer"],
    "analysis.animation": ["animate"],
    "analysis.probes": ["probe"],
    "analysis.delta_n": ["delta_n"],
    "analysis.nonlinear": ["probe_nonlinear"],
    "analysis.similarity": ["similarity"],
    "analysis.patching": ["patch"],
    "analysis.paths": ["patch_paths"],
    "analysis.attribution": ["attribution_patch", "attribute"],
    "analysis.ablation": ["ablate"],
    "analysis.erasure": ["erase"],
    "analysis.steering": ["steer"],
    "analysis.alignment": ["align"],
    "analysis.behaviour": ["behaviour"],
    "analysis.gates": ["gate_usage"],
    "analysis.bottleneck": ["bottleneck_content"],
    "analysis.attention": ["attention_stats"],
    "analysis.law": ["force_law"],
    "analysis.real_orbit": ["predict"],
    "analysis.statistics": ["over_seeds"],
    "analysis.verdict": ["verdicts"],
    "studies.study": ["study"],
    "studies.explain": ["explain"],
    "studies.drift": ["drift"],
    "studies.sweep": ["sweep"],
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
