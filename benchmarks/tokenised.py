"""The shipped tokenised model, on orbits that played no part in choosing it."""

import interp_physics as ip
from interp_physics.report.page import with_interval


def by_argmax():
    """The same model, predicting the centre of its likeliest bin, as the published ones do."""
    model = ip.load("tokenised")
    distribution = model.as_forecast

    def likeliest(logits):
        forecast = distribution(logits)
        return ip.Forecast(forecast.bins.low + (forecast.log_probabilities.argmax(-1) + 0.5) * forecast.bins.width)

    model.as_forecast = likeliest
    return model


def tokenised():
    model = ip.load("tokenised")
    orbits = ip.world("kepler").sample(4000, seed=11)
    argmax = ip.evaluate(by_argmax(), orbits).where(predictor="model").assign(predictor="model, by argmax")
    for scores in (ip.evaluate(model, orbits).table, argmax):
        scores = scores[scores.metric.isin(["rollout_error", "log_likelihood"])]
        for row, value in zip(scores.itertuples(), with_interval(scores), strict=True):
            yield {"score": row.metric, "of": row.predictor, "value": value}
    maps = ip.spatial_map(model, orbits).table
    for row, value in zip(maps.itertuples(), with_interval(maps, "r2"), strict=True):
        yield {"score": f"spatial map of {row.coordinate}, {row.protocol}", "of": row.condition, "value": value}


JOBS = [tokenised]
