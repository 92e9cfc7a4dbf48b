"""Activations in two dimensions. This needs no torch, so a worker process starts on it quickly."""

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.floating]


def project(activations: list[Points], seed: int) -> list[dict[str, Points]]:
    """PCA and UMAP of each [trajectory, feature] array. Each is its own fit, so their axes differ."""
    from sklearn.decomposition import PCA
    from umap import UMAP  # compiles for half a minute

    methods = {
        "PCA": PCA(2, random_state=seed),
        "UMAP": UMAP(n_epochs=200, compatibility_layout=True, init="pca", random_state=seed, n_jobs=1),
    }
    return [{name: method.fit_transform(x) for name, method in methods.items()} for x in activations]
