"""No score depends on the order of the trajectories, on a target's units and offset, or on the unit of length."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from conftest import _build
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import assert_same_scores
from test_analyses import ANALYSES, NEEDED

import interp_physics as ip
from interp_physics.worlds.orbits.kepler import KeplerWorld


class Restated(KeplerWorld):
    """The published orbits, with lengths in another unit, and each quantity as gain · value + offset."""

    natural_units = False
    length: float = 1.0
    gain: float = 1.0
    offset: float = 0.0

    def observe(self, state):
        return self.length * state[..., :2]

    def measure(self, state, dtype):
        exact = super().measure(state, torch.float64)
        return ip.Quantities({name: self.gain * (exact[name] + self.offset) for name in exact}, dtype)

    def units(self):
        return ip.Units((0.0, 0.0), (self.length,) * 2, (self.length * self.dt,) * 2)

    def accelerations(self, state):
        return self.length * super().accelerations(state)

    def nodes(self, observations, graph):
        return super().nodes(observations / self.length, graph)

    def _restated(self, change):
        return replace(change, variable=self.gain * change.variable, outcome=self.length * change.outcome)

    def interchange(self, variable, state, donor, step):
        return self._restated(KeplerWorld(steps=self.steps).interchange(variable, state, donor, step))

    def nudge(self, concept, state, step, seed):
        return self._restated(KeplerWorld(steps=self.steps).nudge(concept, state, step, seed))


def table(name, order=slice(None), length=1.0, **units):
    world = Restated(steps=24, length=length, noise=0.1 * length, **units)
    injections = {"enrichment": True, "cross_attention": True, "gate_start": 0.7, "bottleneck": True}
    model = _build(world, context=24, d_model=8, n_layers=1, **injections)
    options = {"grid": {"eccentricity": [(0, 0.5)]}} if name == "error_map" else NEEDED.get(name, {})
    return getattr(ip, name)(model, world.sample(64)[order], **options).table


plain = cache(table)


def powers_of_ten(most):
    return st.builds(lambda sign, power: 10.0 ** (sign * power), st.sampled_from([-1, 1]), st.floats(3, most))


def examples(count):
    return settings(max_examples=count, deadline=None, derandomize=True, database=None, phases=["generate"])


@pytest.mark.parametrize("name", ANALYSES)
@examples(2)
@given(sorted_by=st.sampled_from(["semi_major_axis", "force", "x"]), descending=st.booleans())
def test_the_order_of_the_trajectories(name, sorted_by, descending):
    order = Restated(steps=24).sample(64).quantities[sorted_by][:, -2].argsort(descending=descending)
    assert_same_scores(table(name, order), plain(name), exactly=True)


@pytest.mark.parametrize("name", ANALYSES)
@examples(2)
@given(gain=powers_of_ten(26), offset=st.floats(1e3, 3e6))
def test_the_units_and_offset_of_a_target(name, gain, offset):
    assert_same_scores(table(name, gain=gain, offset=offset), plain(name))


@pytest.mark.parametrize("name", ANALYSES)
@examples(2)
@given(length=powers_of_ten(20))
def test_a_common_unit_of_length(name, length):
    assert_same_scores(table(name, length=length), plain(name), length=length)


def test_the_comparison_can_fail():
    changed = plain("evaluate").copy()
    changed.loc[0, "value"] = 2 * changed.high[0]
    with pytest.raises(AssertionError):
        assert_same_scores(changed, plain("evaluate"), length=1e3)
