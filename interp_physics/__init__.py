"""Find out whether a model has learned a physical law: what it encodes, and what it uses.

Names are imported when first used, so that `import interp_physics` does not wait for torch.
"""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "errors": ["InputError", "Unsupported"],
    "worlds.base": ["World"],
    "worlds.capabilities": ["Counterfactual", "Scene"],
    "worlds.quantities": ["Quantities"],
    "worlds.units": ["Units"],
    "worlds.trajectories": ["Trajectories"],
    "worlds.sampling": ["split"],
    "worlds.twins": ["twins"],
    "worlds.ode.system": ["System"],
    "worlds.ode.flow": ["Flow"],
    "data.trajectories": ["read_trajectories", "from_arrays"],
    "worlds.user_files": ["world"],
    "worlds.orbits.bayes": ["bayes_predictions"],
    "models.native.config": ["GraphConfig", "ModelConfig", "variant"],
    "models.loading": ["load"],
    "models.checkpoint": ["save", "snapshots"],
    "models.model": ["Model"],
    "models.sites": ["SiteSpec"],
    "models.inputs": ["AtLastTokens", "Inputs", "Spans"],
    "models.residual": ["ResidualGraph"],
    "models.replay": ["Replay"],
    "models.forecasts": ["Forecast", "Binned", "Bins", "Quantiles"],
    "models.taps": ["Tap", "tapped"],
    "models.planted": ["planted"],
    "models.adapters.wrap": ["wrap"],
    "models.adapters.nanogpt": ["from_nanogpt"],
    "training.recipe": ["recipe"],
    "training.pretrain": ["pretrain_gnn"],
    "training.loop": ["train_together"],
    "training.train": ["train", "train_seeds"],
    "training.swap": ["swap_law"],
    "training.run": ["TrainingDiverged"],
    "analysis.core.result": ["Result", "as_analysis"],
    "analysis.core.comparison": ["compare"],
    "analysis.core.window": ["window_at"],
    "analysis.core.passes": ["passes"],
    "analysis.core.controls": ["with_control"],
    "analysis.core.activations": ["cache", "open_cache"],
    "analysis.behaviour.accuracy": ["evaluate"],
    "analysis.behaviour.next_step": ["error_by_step", "error_map"],
    "analysis.injection.transfer": ["law_transfer"],
    "analysis.behaviour.animation": ["animate"],
    "analysis.decode.probes": ["probe"],
    "analysis.decode.delta_n": ["delta_n"],
    "analysis.decode.weighted": ["weighted_sample"],
    "analysis.decode.nonlinear": ["probe_nonlinear"],
    "analysis.decode.spatial_map": ["spatial_map"],
    "analysis.decode.similarity": ["similarity"],
    "analysis.intervene.patching": ["patch"],
    "analysis.circuits.paths": ["patch_paths"],
    "analysis.circuits.attribution": ["attribution_patch", "attribute"],
    "analysis.circuits.units": ["attribute_units"],
    "analysis.circuits.edges": ["attribute_edges"],
    "analysis.circuits.faithfulness": ["find_circuit"],
    "analysis.features.fitting": ["fit_dictionary"],
    "analysis.features.bases": ["compare_features"],
    "analysis.features.tuning": ["tuning"],
    "models.dictionary": ["Dictionary", "load_dictionary"],
    "models.featured": ["with_features"],
    "analysis.intervene.ablation": ["ablate"],
    "analysis.intervene.erasure": ["erase"],
    "analysis.intervene.steering": ["steer"],
    "analysis.intervene.alignment": ["align"],
    "analysis.behaviour.responses": ["behaviour"],
    "analysis.injection.gates": ["gate_usage"],
    "analysis.injection.bottleneck": ["bottleneck_content"],
    "analysis.circuits.attention": ["attention_stats"],
    "analysis.law.force_law": ["force_law"],
    "analysis.law.uses": ["uses"],
    "analysis.behaviour.real_orbit": ["predict"],
    "analysis.core.statistics": ["Bootstrap", "estimate", "over_seeds"],
    "analysis.intervene.locate": ["locate"],
    "analysis.verdict": ["verdicts", "judge"],
    "known.circuits": ["planted_circuit"],
    "known.features": ["planted_features"],
    "known.catalogue": ["known_models"],
    "known.benchmark": ["benchmark", "Benchmark"],
    "studies.study": ["study"],
    "studies.explain": ["explain"],
    "studies.held_out": ["held_out"],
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
