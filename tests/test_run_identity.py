"""A folder belongs to one run, and a checkpoint to one world."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.models.native.gnn import build_gnn
from interp_physics.studies.run_names import run_name
from interp_physics.studies.runner import _work, is_trained
from interp_physics.studies.sweep_file import plan_run, read_sweep
from interp_physics.training.recipe import usual
from interp_physics.worlds.landmarks import landmarks, unseen

BRIEF = ip.recipe("fast", steps=2, batch=4, trajectories=16, bf16=False)
TINY = ip.variant("baseline", d_model=4, n_layers=1)
STORED = Path(__file__).parent / "format-1"
SINES = np.sin(np.linspace(0.2, 0.6, 20)[:, None] * np.arange(8))


def weights(model):
    return torch.cat([weight.detach().flatten() for weight in model.state_dict().values()])


def cubic(force=lambda q: -q["k"] * q["x"] ** 3, reach=1):
    class Cubic(ip.System):
        coordinates = ("x",)
        parameters = ("k",)
        steps: int = 8

        def start(self, draw):
            return {"x": draw(-reach, reach), "velocity_x": draw(-1, 1), "k": draw(1, 2)}

        def acceleration(self, q):
            return [force(q)]

    return Cubic()


def test_other_starting_weights_are_refused_and_left_alone(build, tmp_path):
    finished = ip.train(build().untrained(), recipe=BRIEF, out=tmp_path / "fresh").model
    mine = build()
    before = weights(mine)
    with pytest.raises(ip.InputError, match="differs in: starting weights;"):
        ip.train(mine, recipe=BRIEF, out=tmp_path / "fresh")
    assert torch.equal(weights(mine), before) and mine.recipe is None
    again = ip.train(build().untrained(), recipe=BRIEF, out=tmp_path / "fresh").model
    assert torch.equal(weights(again), weights(finished))
    tuned = [ip.train(build(), recipe=BRIEF, out=tmp_path / "tuned").model for _ in range(2)]
    assert torch.equal(*map(weights, tuned))


def test_another_gnn_is_refused(tmp_path):
    config = TINY.replace(enrichment=True, gnn=ip.GraphConfig(d_hidden=4, steps=1))
    for _ in range(2):
        ip.train(config, gnn=build_gnn(config.gnn, 0), recipe=BRIEF, out=tmp_path)
    other = build_gnn(config.gnn, 1)
    with pytest.raises(ip.InputError, match="differs in: GNN;"):
        ip.train(config, gnn=other, recipe=BRIEF, out=tmp_path)
    assert torch.equal(weights(other), weights(build_gnn(config.gnn, 1)))
    with pytest.raises(ip.InputError, match="cannot take another GNN"):
        ip.train(ip.load(tmp_path), gnn=other, recipe=BRIEF)


def test_other_data_and_missed_snapshots_are_refused(tmp_path):
    data = ip.world(steps=8).sample(8)
    ip.train(TINY, world=data[:4], recipe=BRIEF, out=tmp_path)
    with pytest.raises(ip.InputError, match="differs in: data;"):
        ip.train(TINY, world=data[4:], recipe=BRIEF, out=tmp_path)
    with pytest.raises(ip.InputError, match=r"past steps \[1\]"):
        ip.train(TINY, world=data[:4], recipe=BRIEF, out=tmp_path, snapshots=[1])


def test_the_seed_draws_a_built_models_batches(tmp_path):
    def trained(**options):
        return weights(ip.train(ip.load("baseline").untrained(3), recipe=BRIEF, **options).model)

    assert not torch.equal(trained(seed=1, out=tmp_path), trained(seed=2))
    assert torch.equal(trained(), trained(seed=3)) and not torch.equal(trained(), trained(seed=0))
    with pytest.raises(ip.InputError, match="differs in: seed;"):
        trained(seed=2, out=tmp_path)


def test_a_changed_equation_is_noticed_and_a_reworded_one_is_not(tmp_path):
    ip.train(TINY, world=cubic(), recipe=BRIEF, out=tmp_path)
    reworded = cubic(lambda q: -(q["x"] * q["x"]) * (q["x"] * q["k"]))
    ip.train(TINY, world=reworded, recipe=BRIEF, out=tmp_path)
    assert ip.load(tmp_path).world == reworded
    changed = cubic(lambda q: -1.001 * q["k"] * q["x"] ** 3)
    with pytest.raises(ip.InputError, match="cubic world has changed"):
        ip.train(TINY, world=changed, recipe=BRIEF, out=tmp_path)
    with pytest.raises(ip.InputError, match="cubic world has changed"):
        ip.load(tmp_path)
    assert ip.load(tmp_path, world=changed).world == changed
    wider = cubic(reach=2)
    assert ip.load(tmp_path).world == wider
    with pytest.raises(ip.InputError, match="cubic world has changed"):
        ip.train(TINY, world=wider, recipe=BRIEF, out=tmp_path)


def test_a_changed_simulator_is_noticed(tmp_path, monkeypatch):
    class Drift(ip.World):
        d_observation = 1
        position_columns = (0,)

        def simulate(self, count, seed, device):
            speeds = torch.rand(count, 1, 1, generator=torch.Generator().manual_seed(seed))
            return speeds * torch.arange(self.steps)[:, None]

        def observe(self, state):
            return state

        def measure(self, state, dtype):
            return ip.Quantities({"x": state[..., 0]}, dtype)

    world = Drift(steps=8)
    assert world.can("simulate") and not world.can("twins")
    with pytest.raises(ip.Unsupported, match="The drift world has no twins"):
        ip.twins(world.sample(2))
    ip.train(TINY, world=world, recipe=BRIEF, out=tmp_path)
    assert ip.load(tmp_path).world == world
    monkeypatch.setattr(Drift, "observe", lambda self, state: state**2)
    with pytest.raises(ip.InputError, match="drift world has changed"):
        ip.load(tmp_path)


def test_a_sweep_takes_a_users_world_and_notices_its_change(tmp_path):
    cubic()
    settings = {"world": "cubic", "steps": 2, "trajectories": 8, "measures": []}
    _work(tmp_path, torch.device("cpu"), {}, [plan_run(settings)])
    assert is_trained(tmp_path, plan_run(settings))
    cubic(lambda q: -q["x"])
    with pytest.raises(ip.InputError, match="cubic world has changed"):
        is_trained(tmp_path, plan_run(settings))


def test_a_users_world_may_have_a_built_in_name_and_its_own_concepts(tmp_path):
    class Kepler(type(cubic())):
        concepts = {"stiffness": "k", "pull": "force_x"}  # noqa: RUF012
        groups = {"velocity": ("k",)}  # noqa: RUF012
        twin_kinds = ("k",)

    class Balls(Kepler):
        pass

    ip.train(TINY, world=Kepler(), recipe=BRIEF, out=tmp_path)
    assert type(ip.load(tmp_path).world) is Kepler and ip.load("baseline").world == ip.world("kepler")
    world = Balls()
    assert usual("", world) == "fast" and usual("", ip.world("balls")) == "balls"
    assert (list(world.concepts), world.groups["velocity"], world.twin_kinds) == (["stiffness", "pull"], ("k",), ("k",))
    state = world.sample(3).state
    assert world.nudge("pull", state, 2, 0).outcome.shape == (3, 1)
    with pytest.raises(ip.Unsupported, match="a change of stiffness"):
        world.nudge("stiffness", state, 2, 0)


def test_scales_come_from_the_training_part_and_outlast_further_training(tmp_path):
    louder = ip.from_arrays({"x": np.concatenate([SINES[:10], 10 * SINES[10:]])})
    sliced = ip.train(TINY, world=louder[:10], recipe=BRIEF).model
    alone = ip.train(TINY, world=ip.from_arrays({"x": SINES[:10]}), recipe=BRIEF).model
    assert sliced.world == alone.world and torch.equal(weights(sliced), weights(alone))
    assert torch.equal(sliced.trained_on, landmarks(louder[:10]))

    second = ip.from_arrays({"x": 10 * SINES[10:15], "label": np.arange(5)})
    ip.save(ip.train(sliced, world=second, recipe=BRIEF).model, tmp_path)
    further = ip.load(tmp_path)
    assert further.world == alone.world and torch.equal(further.spread, alone.spread)
    assert not torch.equal(weights(further), weights(alone))
    assert torch.equal(unseen(louder, further.trained_on, louder.steps).state, louder[15:].state)
    assert ip.load("baseline").trained_on is None


@pytest.mark.parametrize(
    ("steps", "message"),
    [(slice(5), "at least 8; these are 20 of 5"), (slice(None, None, 2), "are 2 apart"), ([0, 1, 3], "unevenly")],
)
def test_data_that_a_built_model_would_misread_are_refused(steps, message):
    data = ip.from_arrays({"x": SINES})
    model = ip.train(TINY, world=data, recipe=BRIEF).model
    with pytest.raises(ip.InputError, match=message):
        ip.train(model, world=data[:, steps], recipe=BRIEF)


def test_runs_keep_their_names_when_a_field_is_added():
    plan = plan_run({"variant": "cross-attention", "steps": 1000})

    class ModelConfig(ip.ModelConfig):
        later: int = 0

    names = [run_name(ModelConfig(**dict(plan.config), later=n), plan.world, plan.recipe, (), 0) for n in (0, 1)]
    assert plan.name == names[0] == "cross_attention-3d104ce0a1-seed0" != names[1]


def test_format_1_is_migrated_with_all_that_it_stored():
    stored = json.loads((STORED / "config.json").read_text())
    model = ip.load(STORED)
    assert model.config == ip.ModelConfig(**stored["model"]) and model.world.describe() == stored["world"]
    assert stored["recipe"].items() < model.recipe.items()


def test_unfinished_runs_of_format_1_resume(tmp_path):
    """They stopped at step 25 of 30."""
    old = Path(shutil.copytree(STORED / "unfinished", tmp_path / "old"))
    recipe = BRIEF.replace(steps=30)
    (gnn,), (run,) = list(old.glob("sweep/gnns/*.safetensors")), list(old.glob("sweep/runs/*"))
    _work(old / "sweep", torch.device("cpu"), lambda *_: None, read_sweep(old / "grid.toml", {}))
    assert list(old.glob("sweep/gnns/*.safetensors")) == [gnn] and list(old.glob("sweep/runs/*")) == [run]
    assert ip.load(run).recipe["loss"] == "distance"

    data = ip.from_arrays({"x": SINES})
    ip.train(TINY, world=data[::2], recipe=recipe, out=old / "data")
    assert ip.load(old / "data").world.spread == pytest.approx(data.world.spread)

    resumed, unbroken = (ip.train(TINY, world=cubic(), recipe=recipe, out=out) for out in (old / "system", None))
    assert_close(resumed.log.loss.tolist(), unbroken.log.loss.tolist(), rtol=1e-3, atol=0)
    with pytest.raises(ip.InputError, match="starting weights"):
        ip.train(unbroken.model, recipe=recipe, out=old / "system")
