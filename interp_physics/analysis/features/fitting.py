"""Fitting a top-k sparse autoencoder (Gao et al., arXiv:2406.04093) to one site, with sae-lens."""

from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp_physics import memory, seeds
from interp_physics.analysis.circuits.contrast import check_count
from interp_physics.analysis.core.passes import read_all
from interp_physics.analysis.core.result import described
from interp_physics.analysis.core.window import Positions, Window, window_at
from interp_physics.errors import InputError, Unsupported, missing_extra
from interp_physics.models.dictionary import Dictionary
from interp_physics.models.model import Model
from interp_physics.worlds import sampling
from interp_physics.worlds.landmarks import landmarks
from interp_physics.worlds.trajectories import Trajectories

_BATCH = 256
_LEARNING_RATE = 3e-3
_DEAD_AFTER = 50
"""A feature that has not fired for so many steps is trained on what the others miss."""
_MOST_NUMBERS = 2**27
"""Beyond so many activations, a random part of the trajectories is used."""
_FEATURES_A_NUMBER = 4


def one_site(model: Model, site: str) -> str:
    if not isinstance(site, str):
        raise InputError(f"`site` is the name of one site, got {site!r}.")
    model.site_names(site)
    if model.sites[site].axis("key"):
        raise InputError(f"{site} holds attention weights, whose number changes with the window. Choose another site.")
    return site


def _tokens(model: Model, trajectories: Trajectories, window: Window, site: str, seed: int) -> Tensor:
    numbers = read_all(model, trajectories[:1], window, [site])[site].numel()
    some = sampling.subsample(trajectories, max(1, _MOST_NUMBERS // numbers), seed)
    return read_all(model, some, window, [site])[site].flatten(2).flatten(0, 1)


@torch.inference_mode(False)
def trained_autoencoder(tokens: Float[Tensor, "token width"], features: int, active: int, steps: int, seed: int) -> Any:
    """The trainer is stepped from here: its own loop is what logs to a service, writes checkpoints and draws a bar."""
    from sae_lens import LoggingConfig, TopKTrainingSAE, TopKTrainingSAEConfig
    from sae_lens.config import SAETrainerConfig
    from sae_lens.training.sae_trainer import SAETrainer

    with seeds.isolated(seeds.derive(seed, "dictionary")):
        autoencoder = TopKTrainingSAE(TopKTrainingSAEConfig(d_in=tokens.shape[1], d_sae=features, k=active))
    autoencoder.to(tokens.device)
    config = SAETrainerConfig(
        total_training_samples=steps * _BATCH,
        train_batch_size_samples=_BATCH,
        lr=_LEARNING_RATE,
        lr_end=0.0,
        lr_decay_steps=steps // 5,
        dead_feature_window=_DEAD_AFTER,
        device=str(tokens.device),
        logger=LoggingConfig(log_to_wandb=False),
    )
    rng = seeds.generator(seed, "dictionary batches")
    batches = (tokens[torch.randint(len(tokens), (_BATCH,), generator=rng).to(tokens.device)] for _ in range(steps))
    trainer = SAETrainer(config, autoencoder, batches)
    with torch.enable_grad():
        for batch in batches:
            trainer.step(batch)
            trainer.n_training_steps += 1
    return autoencoder


@torch.no_grad()
def as_dictionary(autoencoder: Any, site: str, centre: Tensor, scale: Tensor) -> Dictionary:
    """For activations in their own units, from an autoencoder of (activation − centre) / scale."""
    lengths = autoencoder.W_dec.norm(dim=1)
    return Dictionary(
        site,
        centre=(centre + scale * autoencoder.b_dec).cpu(),
        encoder=(autoencoder.W_enc * lengths).cpu(),
        bias=(scale * autoencoder.b_enc * lengths).cpu(),
        directions=(autoencoder.W_dec / lengths[:, None]).cpu(),
        active=autoencoder.cfg.k,
    )


@torch.no_grad()
def fit_dictionary(
    model: Model,
    trajectories: Trajectories,
    *,
    site: str,
    positions: Positions = "all",
    features: int | None = None,
    active: int = 8,
    steps: int = 2000,
    seed: int = 0,
) -> Dictionary:
    """Learn directions in a site's activations, such that a sum of `active` of them comes near each token's.

    There are by default 4 `features` for each number of the site. Training takes so many `steps` of 256 tokens.
    It needs sae-lens, and nothing is logged or sent anywhere. Go on with `compare_features` and `with_features`.
    """
    window = window_at(model, trajectories, positions)
    site = one_site(model, site)
    if features is not None:
        check_count("features", features, 1)
    check_count("active", active, 1)
    check_count("steps", steps, 1)
    if find_spec("sae_lens") is None:
        raise missing_extra("Fitting a dictionary", "sae-lens", "dictionaries")
    tokens = _tokens(model, trajectories, window, site, seed)
    features = features or _FEATURES_A_NUMBER * tokens.shape[1]
    if active > features:
        raise InputError(f"{active} features cannot be active in a dictionary of {features}.")
    memory.require(40 * features * (tokens.shape[1] + _BATCH), f"A dictionary of {features:,} features", model.device)
    if len(tokens) < 4 * features:
        raise Unsupported(f"Too few trajectories: {features} features need {4 * features} tokens, got {len(tokens)}.")
    centre = tokens.mean(0)
    scale = (tokens - centre).double().std()
    if not scale > 1e-6 * centre.abs().mean():
        raise InputError(f"{site} is the same at all of these tokens, or is not finite, so it has no features.")

    autoencoder = trained_autoencoder(((tokens - centre) / scale).float(), features, active, steps, seed)
    arguments = {"model": model, "trajectories": trajectories, "site": site, "positions": positions}
    arguments |= {"features": features, "active": active, "steps": steps, "seed": seed}
    provenance = described(arguments) | {"versions": {"sae-lens": version("sae-lens")}}
    dictionary = as_dictionary(autoencoder, site, centre, scale)
    return replace(dictionary, fitted_on=landmarks(trajectories), provenance=provenance)
