"""The names in tables, as the words that a figure or a page shows."""

import re

_WORDS = {
    "r2": "R²",
    "cka": "CKA",
    "gnn": "GNN output",
    "d_model": "width",
    "n_layers": "layers",
    "n_heads": "heads",
    "delta_n": "ΔN",
    "robust_delta_n": "robust ΔN",
    "newton": "Newton score",
    "robust_newton": "robust Newton score",
    "kepler": "Kepler score",
    "noisy_mse": "squared error",
    "last_step_mse": "squared error, last step",
    "log_likelihood": "log-likelihood",
    "reliance_mean": "reliance, by the mean",
    "reliance_zero": "reliance, by zero",
    "reliance_control": "reliance, control",
    "log_force": "log |F|",
    "force_unit_x": "force direction x",
    "force_unit_y": "force direction y",
    "lrl": "LRL vector's length",
    "lrl_angle": "LRL vector's angle",
    "lrl_x": "LRL vector x",
    "lrl_y": "LRL vector y",
    "lrl_unit_x": "LRL direction x",
    "lrl_unit_y": "LRL direction y",
}


def words(name: object) -> str:
    """A metric, a quantity or a column in words.

    >>> [words(name) for name in ("robust_delta_n", "sun_mass", "L0H1", "untrained delta_n")]
    ['robust ΔN', 'sun mass', 'layer 0 head 1', 'untrained ΔN']
    """
    if str(name) in _WORDS:
        return _WORDS[str(name)]
    text = re.sub(r"^L(\d+)H(\d+)$", r"layer \1 head \2", str(name))
    text = text.replace("semi_m", "semi-m")
    return re.sub(r"\w+_\w+", lambda found: _WORDS.get(found[0], found[0].replace("_", " ")), text)


def literal(label: object) -> str:
    """A dollar sign in a user's name is not the start of a formula."""
    return str(label).replace("$", r"\$")
