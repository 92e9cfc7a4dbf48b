"""Ordinary inputs at the edges: short trajectories, small samples, and modules of a fixed window."""

import math

import pytest
import torch
from foreign import Of
from torch import nn
from torch.nn.utils import parametrizations
from torch.testing import assert_close

import interp_physics as ip

pytestmark = pytest.mark.usefixtures("seeded_weights")


@pytest.fixture
def seeded_weights():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


class Spring(ip.System):
    name = "unit-spring"
    coordinates = ("x",)
    steps: int = 24

    def start(self, draw):
        return {"x": draw(-1, 1), "velocity_x": draw(-1, 1)}

    def acceleration(self, q):
        return [-q["x"]]


def exact(window):
    """The spring's own recurrence, from a fixed number of steps, with the `squeeze` that people end on."""
    head = nn.Linear(window, 1, bias=False).requires_grad_(False)
    head.weight.zero_()
    head.weight[0, -2:] = torch.tensor([-1, 2 * torch.tensor(Spring().dt).cos()])
    return Of(lambda m, x: m.head(m.flat(x)).squeeze(), flat=nn.Flatten(), head=head)


@pytest.mark.parametrize("steps", [3, 5, 12, 62, 71])
def test_twins_of_any_length_can_be_patched_and_followed(steps):
    model = ip.load("baseline")
    orbits = ip.world(steps=steps).sample(40)
    patched = ip.patch(model, orbits, sites="hook_input", together=True)
    assert patched.row(direction="into original").effect == pytest.approx(1, abs=1e-3)
    responses = ip.behaviour(model, orbits).where(metric="kick_response", predictor="copy").set_index("k").value
    assert responses.index.max() == min(10, steps - 2 - ip.twins(orbits).step)
    assert responses[1] == pytest.approx(0.5, abs=0.1)


def test_a_module_of_a_fixed_window_is_tested_for_a_law():
    model = ip.wrap(exact(9), Spring(), context=9)
    assert ip.force_law(model, Spring().sample(64), queries=200).verdict == "true law"


def test_a_window_too_long_for_a_rollout_keeps_the_other_errors():
    accuracy = ip.evaluate(ip.wrap(exact(16), Spring(), context=16), Spring().sample(8))
    assert accuracy.noisy_mse < 1e-10
    assert accuracy.where(metric="rollout_error").empty
    assert "no rollout error" in accuracy.notes[0]


def test_a_module_that_squeezes_its_output_takes_one_trajectory():
    module = Of(lambda m, x: m.head(m.body(x)).squeeze(), body=nn.Linear(2, 8), head=nn.Linear(8, 2))
    model = ip.wrap(module, ip.world(steps=12))
    x = torch.randn(3, 11, 2)
    assert_close(model(x[:1]), module(x)[:1])
    assert_close(model(x[:1, :1]), module(x)[:1, :1])
    assert "re-initialisable" in model.capabilities


def test_the_usual_sites_hold_normed_layers_and_a_looped_cells_states():
    def forward(m, x):
        states = [x.new_zeros(len(x), 8)]
        for step in m.embed(x).unbind(1):
            states.append(m.cell(step, states[-1]))
        return m.head(torch.stack(states[1:], 1))

    embed = parametrizations.weight_norm(nn.Linear(2, 8))
    module = Of(forward, embed=embed, cell=nn.GRUCell(8, 8), head=nn.Linear(8, 2))
    assert ip.wrap(module, ip.world(steps=12)).probe_sites == ["embed", "head.hook_in"]


def test_a_world_that_does_not_fit_a_checkpoint_is_named():
    with pytest.raises(ip.InputError, match="built for the kepler world, and does not fit the three-bodies"):
        ip.load("baseline", world=ip.world("three-bodies"))


@pytest.mark.parametrize(("last", "turn", "earlier", "used"), [(0.92, 0.15, 0, "no"), (0.85, 0.2, 0.1, "inconclusive")])
def test_a_model_that_only_lags_is_not_said_to_use_geometry(last, turn, earlier, used):
    def forward(m, x):
        turned = torch.stack([-x[..., 1], x[..., 0]], -1)
        two_back = torch.cat([x[:, :1], x[:, :1], x], 1)[:, :-2]
        return m.out(last * x + turn * turned + earlier * two_back)

    world = ip.world(steps=12)
    model = ip.wrap(Of(forward, out=nn.Identity()), world)
    row = ip.uses(model, world.sample(64), concepts="geometry").row(concept="geometry")
    assert row.low > 0.25
    assert row.used == used


@pytest.mark.parametrize(("size", "level"), [(1, 0), (1e-10, 5)])
def test_a_coordinate_that_never_moves_hides_no_law(size, level):
    def forward(m, x):
        swing = x[..., 0]
        before = torch.cat([swing[:, :1], swing[:, :-1]], 1)
        return m.out(torch.stack([2 * math.cos(0.1) * swing - before, level + 0.02 * before], -1))

    x = size * Spring().sample(64).observations[..., 0].double()
    planar = ip.from_arrays({"x": x, "z": torch.full_like(x, level)}, dt=0.1)
    law = ip.force_law(ip.wrap(Of(forward, out=nn.Identity()), planar.world), planar, queries=200)
    assert law.verdict == "a law"
    assert law.row(metric="coefficient", coordinate="x", term="x").value == pytest.approx(-1, abs=0.01)


def test_a_module_that_leaves_torch_has_no_attribution():
    def forward(m, x):
        return m.head(torch.from_numpy(m.body(x).detach().numpy()))

    world = ip.world(steps=12)
    model = ip.wrap(Of(forward, body=nn.Linear(2, 8), head=nn.Linear(8, 2)), world)
    with pytest.raises(ip.Unsupported, match="gradient"):
        ip.attribution_patch(model, world.sample(8))


def test_a_small_recording_gets_a_page_of_what_it_suffices_for(tmp_path):
    data = ip.from_arrays({"x": Spring().sample(3).observations[..., 0], "label": torch.arange(3.0)}, dt=0.1)
    found = ip.explain(ip.wrap(exact(2), data.world, context=2), data, out=tmp_path)
    assert found.results["accuracy"].noisy_mse < 1e-10
    assert "at least 40, got 3" in found.skipped["linear probes"]
    page = found.page.read_text(encoding="utf-8")
    assert "It was not probed for any concept" in page
    assert "What its predictions follow" not in page


def test_balls_at_a_runaway_speed_are_not_simulated():
    world = ip.world("balls")
    states = world.sample(2).state[:, 0].clone()
    states[0, world.state_names.index("velocity_x_0")] = 1e9
    assert world.states_from(states, 2).isfinite().flatten(1).all(1).tolist() == [False, True]
