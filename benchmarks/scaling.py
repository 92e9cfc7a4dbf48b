"""Every analysis at the size that `explain` gives it, and at ten times that."""

from timing import timed

import interp_physics as ip

SIZES = {
    **{"delta_n": 4000, "probe_nonlinear": 1600, "similarity": 320, "evaluate": 500, "error_by_step": 500},
    **{"erase": 480, "steer": 600, "align": 480, "behaviour": 320, "force_law": 320, "patch": 80},
    **{"attribution_patch": 80, "patch_paths": 120, "attribute": 200, "ablate": 160, "gate_usage": 200},
    **{"bottleneck_content": 600, "attention_stats": 120},
}


def scaling():
    """Enrichment, or else the bottleneck. The memory includes the trajectories."""
    for name, size in SIZES.items():
        model, analysis = ip.load("bottleneck" if "bottleneck" in name else "enrichment"), getattr(ip, name)
        samples = (model.world.sample(count, 11) for count in (64, size, 10 * size))
        _, usual, large = (timed(lambda a=analysis, m=model, o=orbits: a(m, o).table, 1) for orbits in samples)
        yield {
            **{"analysis": f"`{name}`", "trajectories": f"{size:,}", "s": usual.seconds, "GB": usual.gigabytes},
            **{"time at 10×": large.seconds / usual.seconds, "memory at 10×": large.gigabytes / usual.gigabytes},
        }


JOBS = [scaling]
