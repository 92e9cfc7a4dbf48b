"""Every analysis at about the size that `explain` gives it, or at a small one, and at ten times that."""

import tempfile
from functools import partial
from pathlib import Path

from timing import in_a_fresh_process, timed

import interp_physics as ip

# Each group has a fresh process, in which no peer's library pads the memory. It starts with an analysis that holds
# much, and ends with those that import large libraries.
GROUPS = [
    {"probe_nonlinear": 1600, "similarity": 320, "cache": 200},
    {"delta_n": 4000, "attribute": 200, "attention_stats": 120, "spatial_map": 100},
    {"error_by_step": 500, "evaluate": 500, "error_map": 100, "law_transfer": 100, "behaviour": 320},
    {
        **{"align": 480, "steer": 600, "patch": 80, "attribution_patch": 80, "patch_paths": 120},
        **{"attribute_units": 40, "attribute_edges": 40, "find_circuit": 40, "force_law": 320, "uses": 320},
        "locate": 100,
    },
    {
        **{"erase": 480, "ablate": 160, "ablate(units=...)": 80, "gate_usage": 200, "bottleneck_content": 600},
        **{"tuning": 200, "fit_dictionary": 100, "compare_features": 40},
    },
]
MODELS = {"bottleneck_content": "bottleneck", "spatial_map": "tokenised", "law_transfer": "newtonian"}
NEURONS = "blocks.0.mlp.hook_post"
DICTIONARY = {"site": "blocks.0.hook_resid_post", "steps": 100}
OPTIONS = {
    "error_map": {"grid": {"noise": [0.0, 0.3]}},
    "attribute_units": {"points": 2, "exact": 4},
    "attribute_edges": {"points": 2, "exact": 4},
    "find_circuit": {"points": 2},
    "ablate(units=...)": {"sites": NEURONS, "units": [0, 1, 2, 3], "methods": ["resample"]},
    "locate": {"concepts": "force"},
    "tuning": {"site": NEURONS, "unit": 0},
    "fit_dictionary": DICTIONARY,
}


def cache_on_disk(model, trajectories):
    with tempfile.TemporaryDirectory() as folder:
        ip.cache(model, trajectories, path=Path(folder) / "cache")


def prepared(name):
    """The analysis as a function of trajectories, and the world to sample them from."""
    model = ip.load(MODELS.get(name, "enrichment"))
    if name == "cache":
        return partial(cache_on_disk, model), model.world
    analysis = partial(getattr(ip, name.partition("(")[0]), model, **OPTIONS.get(name, {}))
    if name == "law_transfer":
        swapped = ip.load("laws/two-suns")
        return partial(analysis, swapped=swapped), swapped.world
    if name == "compare_features":
        dictionary = ip.fit_dictionary(model, model.world.sample(64), **DICTIONARY)
        return partial(analysis, dictionary=dictionary), model.world
    return analysis, model.world


def measured(sizes):
    rows = []
    for name, size in sizes.items():
        analysis, world = prepared(name)
        samples = (world.sample(count, 11) for count in (min(64, size), size, 10 * size))
        _, usual, large = (timed(partial(analysis, sample), 1)._replace(result=None) for sample in samples)
        rows.append(
            {
                **{"analysis": f"`{name}`", "trajectories": f"{size:,}", "s": usual.seconds, "GB": usual.gigabytes},
                **{"time at 10×": large.seconds / usual.seconds, "memory at 10×": large.gigabytes / usual.gigabytes},
            }
        )
    return rows


def scaling():
    """The memory is that of the whole process, with the trajectories."""
    for sizes in GROUPS:
        yield from in_a_fresh_process(measured, sizes)


JOBS = [scaling]
