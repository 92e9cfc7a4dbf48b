"""`force_law` on models whose answer is known."""

import time
from collections import Counter

import sympy

import interp_physics as ip
from interp_physics.known.kinds import HELD_OUT, KINDS, known_model
from interp_physics.known.worlds import DampedPendulum, MagneticField

SAMPLES = range(1, 6)
LAWS = {
    "gravity": (ip.world("kepler"), ["-x / r**3", "-y / r**3"]),
    "a pull of r^−1.5": (ip.world("power-law"), ["-x / r**(5/2)", "-y / r**(5/2)"]),
    "a spring": (ip.world("spring"), ["-x", "-y"]),
    "gravity in a uniform field": (ip.world("uniform-field"), ["0.05 - x / r**3", "-y / r**3"]),
    "a damped pendulum": (DampedPendulum(), ["-4 * sin(angle) - 0.3 * velocity_angle"]),
    "a charge in a magnetic field": (MagneticField(), ["1.5 * velocity_y", "-1.5 * velocity_x"]),
}
NEW_WORLDS = {
    "power-law": ip.world("power-law", steps=50),
    "kepler-mass": ip.world("kepler-mass", mass_changes=0),
    "magnetic field, hidden rate": MagneticField(rate=(0.7, 2.0)),
}
"""None of them played a part in setting the rules."""


def worst_constant(formula, true_laws):
    """The largest relative error of a coefficient, or infinity unless the terms are just the right ones."""
    if len(formula) != len(true_laws):
        return float("inf")
    errors = []
    for found, true in zip(formula.values(), true_laws, strict=True):
        found, true = (sympy.sympify(law).as_coefficients_dict() for law in (found, true))
        if found.keys() != true.keys():
            return float("inf")
        errors += [abs(float(found[term] / true[term]) - 1) for term in true]
    return max(errors)


def formulas():
    """The right terms, and constants within 2%, in each of five samples."""
    for name, (world, true_laws) in LAWS.items():
        samples = {seed: world.sample(200, seed) for seed in SAMPLES}
        row = {"law": name}
        for kind in ("true force", "solver", "learned force"):
            laws = (ip.force_law(known_model(kind, world, seed), samples[seed], seed=seed) for seed in SAMPLES)
            errors = [worst_constant(law.formula, true_laws) for law in laws]
            right = [error for error in errors if error < 0.02]
            row[kind] = f"{len(right)} of {len(errors)}" + (f", within {max(right):.2%}" if right else "")
        yield row


def held_out_verdicts():
    """Each kind in the new worlds, each world at a seed of its own. The held-out kinds are counted apart."""
    counts = {"held out": Counter(), "seen": Counter()}
    for seed, (name, world) in enumerate(NEW_WORLDS.items(), 1):
        trajectories = world.sample(200, seed)
        for kind, known in KINDS.items():
            if not known.fits(world):
                continue
            law = ip.force_law(known_model(kind, world, seed), trajectories, seed=seed)
            outcome = "inconclusive" if law.verdict == "inconclusive" else "wrong"
            if law.verdict == known.verdict:
                outcome = "right"
            else:
                print(f"({kind} in {name}: {law.verdict}. {law.reason})")
            count = counts["held out" if kind in HELD_OUT else "seen"]
            count[outcome] += 1
            count["formulas for lawless models"] += known.verdict == "no law" and bool(law.formula)
    for kinds, count in counts.items():
        columns = ("right", "inconclusive", "wrong", "formulas for lawless models")
        yield {"kinds": kinds, **{column: str(count[column]) for column in columns}}


def shipped_laws():
    """The time is in CPU seconds."""
    for name in ("newtonian", "baseline", "enrichment", "kepler-best", "balls-best"):
        model = ip.load(name)
        trajectories = model.world.sample(320, 11)
        start = time.process_time()
        law = ip.force_law(model, trajectories)
        yield {"model": f"`{name}`", "verdict": law.verdict, "s": time.process_time() - start}


JOBS = [shipped_laws, formulas, held_out_verdicts]
