"""How good the shipped models are, on orbits that played no part in choosing them."""

import interp_physics as ip
from interp_physics.analysis.behaviour.accuracy import bayes_floor
from interp_physics.report.page import with_interval


def row(name, result, predictor, mars=""):
    scores = with_interval(result.where(predictor=predictor).set_index("metric"))
    return {"model": name, "noisy MSE": scores["noisy_mse"], "rollout error": scores["rollout_error"], "Mars": mars}


def accuracy():
    orbits = ip.world("kepler").sample(4000, seed=11)
    for name in ("baseline", "enrichment", "cross-attention", "bottleneck", "tokenised"):
        model = ip.load(name)
        result = ip.evaluate(model, orbits)
        yield row(name, result, "model", ip.predict(model).rollout_error)
    yield from (row(f"control: {name}", result, name) for name in ("copy", "constant velocity", "parroting"))
    floor = with_interval(bayes_floor(orbits[:500]), "noisy_mse").item()
    yield {"model": "the Bayes floor (500 orbits)", "noisy MSE": floor, "rollout error": "", "Mars": ""}
    print(f"\nThe GNN's held-out force R²: {ip.pretrain_gnn().scores['net_r2']:.5f}")


JOBS = [accuracy]
