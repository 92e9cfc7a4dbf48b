"""Edge rankings on planted circuits, and dictionaries on planted features."""

import numpy as np
import torch

import interp_physics as ip
from interp_physics.known.circuits import HELD_OUT, SHAPES
from interp_physics.known.features import SITE

SEEDS = range(10, 15)
"""None of them was looked at while the methods were built."""
PAIRS = 64


def spread(values):
    return f"{np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def planted_circuits():
    """The donors are other orbits. The circuit search ranks on 64 pairs, and so do the other rankings."""
    for shape in SHAPES:
        runs = []
        for seed in SEEDS:
            known = ip.planted_circuit(shape, seed)
            own, donors = ip.split(known.model.world.sample(4 * PAIRS, seed), (1, 1))
            circuit = ip.find_circuit(known.model, own, donors=donors)
            ranked = circuit.ranking.table
            plain = ip.attribute_edges(known.model, own[:PAIRS], donors=donors[:PAIRS], points=1, exact=len(ranked))
            lasted = range(len(ranked), 0, -1)
            runs.append(
                {
                    "planted": len(known.edges),
                    "AUROC": known.auroc(ranked),
                    "AUROC, effect": known.auroc(ranked, "effect"),
                    "AUROC, 1 point": known.auroc(plain.table),
                    "AUROC, exact patches": known.auroc(plain.table, "exact"),
                    "AUROC, pruning": known.auroc(circuit.kept(len(ranked)).assign(lasted=lasted), "lasted"),
                    "area": circuit.area,
                    "area, strongest": circuit.areas.area["strongest"],
                    "area, random": circuit.areas.area["random"],
                }
            )
        sizes = [run.pop("planted") for run in runs]
        described = {"shape": shape, "held out": "yes" if shape in HELD_OUT else "no"}
        described["edges planted"] = f"{min(sizes)} to {max(sizes)} of {len(ranked)}"
        yield described | {column: spread([run[column] for run in runs]) for column in runs[0]}


def planted_features():
    """The share of the 48 features that each basis has a direction for. About 3 fire at a token."""
    for kind, active in [("stripes", 4), ("stripes", 8), ("places", 4), ("places", 8)]:
        runs = []
        for seed in SEEDS[:3]:
            model = ip.planted_features(kind, seed)
            orbits = model.world.sample(1000, seed)
            dictionary = ip.fit_dictionary(model, orbits, site=SITE, active=active, seed=seed)
            tokens = ip.cache(model, orbits, positions="all")[SITE].flatten(0, 1)
            bases = {
                "dictionary": dictionary.directions,
                "neurons": torch.eye(tokens.shape[1]),
                "principal components": torch.linalg.eigh(tokens.T.cov()).eigenvectors.T,
            }
            runs.append({name: model.recovered(directions) for name, directions in bases.items()})
        yield {"features": kind, "active": str(active)} | {
            name: spread([run[name] for run in runs]) for name in runs[0]
        }


JOBS = [planted_circuits, planted_features]
