"""A user's world from its file, through every command, and with a GNN."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import torch
from pydantic import Field
from test_cli import run
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.cli import main
from interp_physics.studies.runner import _work, is_trained
from interp_physics.studies.sweep_file import read_sweep
from interp_physics.studies.workers import Workers
from interp_physics.training.recipe import RECIPES
from interp_physics.worlds.base import KINDS

EXAMPLES = Path(__file__).parents[1] / "examples"
WORLDS = {"charge": "charge.py:Charge", "orbit": "orbit_3d.py:Orbit", "lorenz": "lorenz.py:Lorenz"}
INJECTIONS = ["enrichment", "cross-attention", "bottleneck"]
SPRING = """
import interp_physics as ip
from spring_constants import STIFFNESS

class Hooke(ip.System):
    coordinates = ("x",)
    steps: int = 8

    def start(self, draw):
        return {"x": draw(-1, 1), "velocity_x": draw(-1, 1)}

    def acceleration(self, q):
        return [-STIFFNESS * q["x"]]
"""
TINY = (
    "steps = 4\nbatch = 4\ntrajectories = 16\ntest_trajectories = 200\ngnn_steps = 2\ngnn_d_hidden = 8\nd_model = 8\n"
)


def example(name, **options):
    return ip.world(f"{EXAMPLES}/{WORLDS[name]}", **options)


@pytest.fixture
def spring(tmp_path, monkeypatch):
    """The name of a world whose file imports its neighbour."""
    monkeypatch.chdir(tmp_path)
    Path("spring.py").write_text(SPRING)
    Path("spring_constants.py").write_text("STIFFNESS = 2\n")
    return "spring.py:Hooke"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """One sweep of all the examples in a worker process. Its file is not in the working directory."""
    folder = tmp_path_factory.mktemp("swept")
    shutil.copytree(EXAMPLES, folder / "plans")
    (folder / "plans" / "spring.py").write_text(SPRING)
    (folder / "plans" / "spring_constants.py").write_text("STIFFNESS = 2\n")
    grids = [
        f"world = {[WORLDS['charge'], WORLDS['orbit']]}\nvariant = {INJECTIONS}",
        f"world = {[WORLDS['lorenz'], 'spring.py:Hooke']}",
    ]
    text = TINY + 'trajectory_steps = 10\nmeasures = ["accuracy"]\n[[grid]]\n' + "\n[[grid]]\n".join(grids)
    (folder / "plans" / "all.toml").write_text(text)
    return folder, run(folder, "sweep", "plans/all.toml", "--workers", 1)


def test_the_examples_are_swept_with_every_injection(swept):
    folder, found = swept
    assert (found["runs"], found["failed"]) == (8, {})
    table = pd.read_csv(folder / found["table"]).query("metric == 'noisy_mse'")
    assert len(table) == 8 and (table.value > 0).all()
    assert run(folder, "sweep", "plans/all.toml")["skipped"] == 8


@pytest.mark.parametrize("name", WORLDS)
def test_an_example_is_trained_and_explained_by_a_colleague(name, swept, capfd, monkeypatch):
    folder, found = swept
    world = f"plans/{WORLDS[name]}"
    assert len((EXAMPLES / WORLDS[name].partition(":")[0]).read_text().splitlines()) <= 15
    monkeypatch.setitem(RECIPES, "fast", RECIPES["fast"].replace(trajectories=16, batch=2))
    assert run(folder, "train", "baseline", "--world", world, "--steps", 2, "--out", name)["loss"] > 0
    runs = pd.read_csv(folder / found["table"]).query("world == @WORLDS[@name]")
    checkpoint = folder / "runs" / "all" / "runs" / runs.run.iloc[0]
    monkeypatch.delitem(KINDS, (name, False))
    assert main(["explain", str(checkpoint)]) == 2 and "--world FILE.py:CLASS" in capfd.readouterr().err
    explained = run(folder, "explain", checkpoint, "--world", world, "--trajectories", 64, "--out", f"{name}-page")
    verdict = explained["verdicts"][0]
    assert verdict["concept"] == ("velocity" if name == "lorenz" else "force")
    assert verdict["law"] in ("no law", "inconclusive") and (folder / explained["report"]).exists()
    assert set(explained["skipped"]) <= {"gate usage", "bottleneck content", "spatial map"}
    assert ip.load(checkpoint, world=f"{folder}/{world}").world.steps == 10


def test_a_study_and_drift_in_a_users_world(spring, monkeypatch):
    """All in this process, and without UMAP, which would spend half a minute compiling."""
    monkeypatch.setitem(RECIPES, "fast", RECIPES["fast"].replace(trajectories=16, batch=2))
    monkeypatch.setattr(Workers, "of", lambda *_: Workers(1, threads=True))
    monkeypatch.setattr("interp_physics.studies.drift.new_worker", ThreadPoolExecutor)
    monkeypatch.setattr("interp_physics.studies.drift.project", lambda each, _: [{"PCA": x, "UMAP": x} for x in each])
    arguments = ["study", "--world", spring, "--steps", 2, "--trajectories", 200]
    found = run(Path(), *arguments)
    assert list(found["checkpoints"]) == ["baseline", *INJECTIONS]
    assert "Injections in the hooke world" in Path(found["report"]).read_text(encoding="utf-8")
    run(Path(), "train", "baseline", "--world", spring, "--context", 2, "--steps", 2, "--out", "short")
    monkeypatch.delitem(KINDS, ("hooke", False))
    drifted = run(Path(), "drift", "short", *found["checkpoints"]["baseline"], "--world", spring, "--trajectories", 100)
    assert {row["context"] for row in drifted["delta_n"]} == {2, 8}
    Path("spring.py").write_text(SPRING.replace("-STIFFNESS", "-2 * STIFFNESS"))
    assert main(list(map(str, arguments))) == 2


@pytest.mark.usefixtures("workers_as_threads")
def test_architectures_are_compared_at_any_noise_and_within_a_worlds_own_bounds(tmp_path, monkeypatch):
    class Decay(ip.Flow):
        coordinates = ("x", "y")
        steps: int = 8
        gravity: float = Field(default=9.8, gt=0, le=10)

        def start(self, draw):
            return {"x": draw(1, 2), "y": draw(1, 2)}

        def velocity(self, q):
            return [-q["x"], -0.1 * self.gravity * q["y"]]

    monkeypatch.setitem(RECIPES, "fast", RECIPES["fast"].replace(trajectories=16, batch=2))
    monkeypatch.setattr("interp_physics.studies.study._takes_injections", lambda world: False)
    monkeypatch.setattr("interp_physics.report.page.render", lambda figure: b"")
    world = Decay(noise=1 / 30)
    made = ip.study(tmp_path, world=world, steps=2, trajectories=200)
    errors = ip.evaluate(ip.load(made.checkpoints["rnn"][0]), world.sample(200), positions=range(1, 7))
    distance = made.summary.set_index(["variant", "metric"]).value["rnn", "distance"]
    assert distance == pytest.approx(errors.row(predictor="model", metric="distance").value, rel=1e-4)
    tried = pd.read_csv(tmp_path / "shifts.csv").groupby("option")["at"].unique()
    assert set(tried["gravity"]) == {5, 10}
    assert sorted(tried["noise"])[-2:] == pytest.approx([min(world.units().step) / 4, world.noise], rel=0.05)


def test_an_edited_file_reuses_nothing(spring):
    Path("grid.toml").write_text(TINY + f'world = "{spring}"\nvariant = ["enrichment", "bottleneck"]\nmeasures = []\n')
    first, second = read_sweep(Path("grid.toml"), {})
    _work(Path(), torch.device("cpu"), {}, [first])
    assert is_trained(Path(), first) and not is_trained(Path(), second)
    Path("spring_constants.py").write_text("STIFFNESS = 2.5\n")
    for plan in read_sweep(Path("grid.toml"), {}):
        with pytest.raises(ip.InputError, match="hooke world has changed"):
            is_trained(Path(), plan)
    with pytest.raises(ip.InputError, match="hooke world has changed"):
        ip.load(Path("runs") / first.name, world=spring)
    assert ip.load(Path("runs") / first.name, world=ip.world(spring)).world == ip.world(spring)


def test_a_checkpoint_cannot_name_a_file_to_run(spring):
    Path("spring.py").write_text("open('ran', 'w')")
    ip.save(ip.load("baseline"), "model")
    saved = json.loads(Path("model/config.json").read_text())
    for change in (
        {"world": {"name": spring}, "built_in_world": False},
        {"recipe": saved["recipe"] | {"mix": [spring]}},
    ):
        Path("model/config.json").write_text(json.dumps(saved | change))
        with pytest.raises(ip.InputError, match=spring):
            ip.predict(ip.load("model"))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def start(self, draw):", "def start(self, draw)", r"spring.py, line 9: SyntaxError"),
        ("spring_constants", "absent_module", r"line 3: ModuleNotFoundError"),
        ('q["x"]', 'q["y"]', r"line 13: `q` has no 'y'. It has x, velocity_x"),
        ('q["x"]', "x", r"line 13: NameError"),
        ("steps: int", "steps", r"line 5: .*annotat"),
        ("def acceleration", "def force", "needs a method `acceleration`"),
        ("coordinates", "axes: tuple", "needs its coordinates"),
        ("class Hooke", "class Coil", "Choose from: spring.py:Coil"),
        ("(ip.System)", "", "defines no world"),
        ("\nclass", "ip.world('spring.py:Hooke')\nclass", "line 4: The file names itself"),
    ],
)
def test_a_mistake_in_the_file_is_named(old, new, message, spring):
    Path("spring.py").write_text(SPRING.replace(old, new))
    with pytest.raises(ip.InputError, match=message):
        ip.world(spring)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('world = "absent.py:Hooke"', "There is no file"),
        ('world = ["spring.py:Hooke", "copy.py:Hooke"]', "both named 'hooke'"),
        ('world = "spring.py:Hooke"\nmeasures = ["law_swap"]', "'law_swap' cannot be taken"),
        ('world = "spring"\nvariant = "enrichment"\nmeasures = ["law_swap"]', "from the kepler world to a field"),
        ('variant = "enrichment"\ndt = 0.1\nmeasures = ["law_swap"]', "the model's dt"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused_before_it_trains(text, message, spring):
    shutil.copy("spring.py", "copy.py")
    Path("grid.toml").write_text(text)
    with pytest.raises(ip.InputError, match=message):
        ip.sweep("grid.toml", "out")
    assert not Path("out").exists()


class Pair(ip.System):
    """Two bodies on a line, far from the origin and in small units, with a spring between them."""

    bodies = (("left",), ("right",))
    parameters = ("stiffness",)
    steps: int = 12

    def start(self, draw):
        places = {"left": 1e-3 * draw(9, 10), "right": 1e-3 * draw(9, 10)}
        return places | {"velocity_left": 0, "velocity_right": 0, "stiffness": draw(1, 4)}

    def acceleration(self, q):
        pull = q["stiffness"] * (q["right"] - q["left"])
        return [pull, -pull]


class SecretPair(Pair):
    hidden_from_graph = ("stiffness",)


@pytest.mark.parametrize(
    ("world", "space", "moves", "r2"),
    [
        (example("charge", steps=12), 2, True, (0.97, 1)),
        (example("orbit", steps=30), 3, False, (0.9, 1)),
        (Pair(), 1, False, (0.97, 1)),
        (SecretPair(), 1, False, (0.6, 0.93)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_gnn_learns_the_law_from_what_it_is_told(world, space, moves, r2):
    trained = ip.pretrain_gnn(ip.GraphConfig(steps=300, d_hidden=24), world=world)
    assert (trained.gnn.config.d_space, trained.gnn.config.moves) == (space, moves)
    assert r2[0] < trained.scores["net_r2"] <= r2[1]


def test_a_gnn_that_reads_moves_sees_only_the_window(build):
    world = example("charge", steps=12)
    config = ip.GraphConfig(d_hidden=8).suited_to(world)
    model = build(world, context=4, enrichment=True, cross_attention=True, gate_start=0.7, bottleneck=True, gnn=config)
    data = world.sample(3)
    x, graph = data.observations, data.graph
    assert_close(model(x, graph)[:, -1], model(x[:, -4:], graph[:, -4:])[:, -1])
    generated = model.rollout(x[:, :2], 4, graph[:, :2])
    assert_close(generated, model(torch.cat([x[:, :2], generated], 1)[:, :-1], graph[:, :5])[:, 1:])
    assert not torch.allclose(model(x, graph), model(x, 2 * graph))


def test_a_gnn_of_another_world_is_refused():
    with pytest.raises(ip.InputError, match="made for another graph"):
        ip.train("enrichment", world=example("orbit"), gnn=ip.load("enrichment").gnn)
