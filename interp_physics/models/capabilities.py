"""What a model may be able to do besides forecasting. An analysis states what it needs."""

from typing import Literal

Capability = Literal[
    "causal",
    "re-initialisable",
    "differentiable",
    "distribution",
    "replayable",
    "residual graph",
    "linear read-out",
    "bin embeddings",
    "attention",
    "GNN branch",
    "trainable",
    "storable",
]

NEEDS: dict[Capability, str] = {
    "causal": "a model whose activations at a step do not depend on later steps",
    "re-initialisable": "an untrained copy of the model",
    "differentiable": "gradients through the model's prediction",
    "distribution": "forecasts that are distributions, with a loss of their own",
    "replayable": "a model that can recompute a part of a pass",
    "residual graph": "a residual stream whose terms and readers are known, as in a transformer",
    "linear read-out": "a prediction that is linear in the terms of a transformer's residual stream",
    "bin embeddings": "a model that reads each number as the token of its bin",
    "attention": "self-attention patterns",
    "GNN branch": "a model that reads a GNN",
    "trainable": "a model that can be trained here",
    "storable": "a model that is built from a config",
}
"""What each capability means, worded to follow "X needs"."""
