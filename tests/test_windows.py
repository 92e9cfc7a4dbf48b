"""Windows of one recording are not independent: in splits, in intervals, and in what a model is scored on."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter
from torch import nn

import interp_physics as ip
from interp_physics.analysis.core.statistics import Bootstrap, estimate
from interp_physics.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BRIEF = ip.recipe("fast", steps=1)


def walks(recordings, length, seed=0):
    return np.random.default_rng(seed).normal(size=(recordings, length)).cumsum(1)


def windows(x, steps=10, **quantities):
    """`clock` gives away each step's place, and `which` its recording."""
    places = {"clock": [np.arange(len(own)) for own in x], "which": np.arange(len(x))}
    return ip.from_arrays({"x": list(x), **places, **quantities}, steps=steps)


def values(data, name):
    return data.quantities[name].flatten().unique()


def least_distance(one, other):
    return (values(one, "clock")[:, None] - values(other, "clock")).abs().min()


@pytest.mark.parametrize("recordings", [5, 30])
def test_a_split_takes_whole_recordings(recordings):
    data = windows(walks(recordings, 80))
    training, test = ip.split(data)
    assert len(test) == len(data) // 5 == len(data) - len(training)
    assert not torch.isin(values(test, "which"), values(training, "which")).any()
    assert torch.equal(ip.split(data[torch.randperm(len(data))])[1].state, test.state)


@pytest.mark.parametrize("length", [60, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_one_recording_is_split_into_stretches_a_window_apart(length, seed):
    data = windows(walks(1, length))
    training, test = ip.split(data, seed=seed)
    assert len(test) and least_distance(training, test) > 10 and len(training) + len(test) >= len(data) - 4


def test_long_recordings_are_held_out_as_often_as_short_ones():
    data = windows([*walks(5, 60), *walks(5, 20, seed=1)])
    long_ones = [(values(ip.split(data, seed=seed)[1], "which") < 5).sum() for seed in range(100)]
    assert 0.75 < np.mean(long_ones) < 1.25


def test_a_recording_that_was_saved_twice_is_one_but_rest_joins_none():
    x = walks(10, 60)
    x[:, 40:] = 0
    test = ip.split(windows([*x, *x]))[1]
    assert len(values(test, "which")) == 4 and len((values(test, "which") % 10).unique()) == 2


def covered(data):
    """Whether the interval of the mean holds the true mean of 0: by default, and if windows counted as independent."""
    found = [estimate(Bootstrap(units, 0).means(data.state[..., 0].mean(1))) for units in (data, len(data))]
    return [interval["low"] < 0 < interval["high"] for interval in found]


@pytest.mark.parametrize("recordings", [1, 4, 12])
def test_an_interval_covers_a_known_mean(recordings):
    """Each of several recordings has an offset of its own. A single one remembers its past for 5 windows."""
    trials = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        x = lfilter([0.1], [1, -0.95], rng.normal(size=(recordings, 2400 // recordings)))
        offsets = rng.normal(size=(recordings, 1)) * (recordings > 1)
        trials.append(covered(ip.from_arrays({"x": x + offsets}, steps=4, jumps="x")))
    ours, naive = np.mean(trials, 0)
    assert 0.87 <= ours < 0.995 and naive < 0.65


def signed(recordings, length):
    """Each recording has a signature in its coordinates, and a label that is drawn at random."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(recordings, 1, 30)) + 0.1 * rng.normal(size=(recordings, length, 30))
    data = ip.from_arrays({"observations": x, "luck": rng.normal(size=recordings), "first": x[..., 0]}, steps=4)
    return ip.wrap(nn.Sequential(nn.Identity(), nn.Linear(30, 30)), data.world, ["0"]), data


def test_a_probe_cannot_look_up_a_label_by_its_recording():
    scores = ip.probe(*signed(20, 80), targets="luck", controls=False).table
    assert scores.r2.item() < 0.1
    few = ip.probe(*signed(3, 400), targets=["luck", "first"], controls=False)
    assert np.isnan(few.row(target="luck").r2) and few.row(target="first").r2 > 0.95
    assert any("stretches of time" in note for note in few.notes)


def test_too_few_stretches_are_refused():
    model, data = signed(1, 400)
    with pytest.raises(ip.Unsupported, match="2 separate recordings or stretches"):
        ip.evaluate(model, data[:3])
    with pytest.raises(ip.Unsupported, match="one window of each recording"):
        ip.similarity(model, data, other=model)


class Stiffening(nn.Module):
    """A spring whose stiffness depends on a label, of which the formula is told nothing."""

    def __init__(self):
        super().__init__()
        self.site = nn.Identity()

    def forward(self, seen):
        x, label = self.site(seen).split(1, -1)
        return 2 * x - torch.cat([x[:, :1], x[:, :-1]], 1) - 0.04 * (1 + 0.05 * (50 * label).sin()) * x


def test_a_laws_interval_counts_recordings_and_not_kicks():
    rng = np.random.default_rng(0)
    x = np.sin(0.2 * np.arange(300) + rng.uniform(0, 6, (8, 1)))
    data = ip.from_arrays({"x": x, "label": rng.normal(size=8)}, inputs="label", steps=30)
    model = ip.wrap(Stiffening(), data.world, ["site"])
    widths = []
    for sample in (data, data.world.trajectories(data.state)):
        law = ip.force_law(model, sample, queries=300, regressor=lambda table, target: "x")
        row = law.row(metric="coefficient", term="x")
        widths.append(row.high - row.low)
    assert widths[0] > 3 * widths[1]


def test_neighbours_of_training_windows_are_noticed_and_left_out():
    for recordings in (1, 8):
        data = windows(walks(recordings, 200))
        model = ip.train(world=data[::2], recipe=BRIEF).model
        assert "windows beside them" in ip.evaluate(model, data[1::2]).notes[-1]
        with pytest.raises(ip.InputError, match="or beside them"):
            ip.held_out(model, data[1::2])


@pytest.mark.parametrize("recordings", [1, 10])
def test_held_out_holds_however_the_file_is_cut_again(recordings):
    x = walks(recordings, 2000 // recordings)
    training, test = ip.split(windows(x))
    model = ip.train(world=training, recipe=BRIEF).model
    assert not any("trained on" in note for note in ip.evaluate(model, test).notes)
    for skipped, steps in [(0, 10), (3, 10), (0, 7), (5, 25)]:
        clock = np.tile(np.arange(skipped, x.shape[1]), (recordings, 1))
        again = {"x": x[:, skipped:].round(5), "clock": clock, "which": np.arange(recordings)}
        left = ip.held_out(model, ip.from_arrays(again, steps=steps))
        assert len(left) * steps > 0.5 * len(test) * 10
        if recordings == 1:
            assert least_distance(left, training) > steps
        else:
            assert torch.equal(values(left, "which"), values(test, "which"))


def test_the_command_line_reads_a_file_again_as_it_was_read_for_training(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rate = np.random.default_rng(0).uniform(0.1, 0.3, 30).repeat(200)
    table = pd.DataFrame({"n": np.arange(30).repeat(200), "k": np.tile(np.arange(200), 30), "rate": rate})
    table.eval("x = sin(rate * k)").to_csv("mine.csv", index=False)
    options = "--id n --time k --rate 50 --dt 0.04 --window 10"
    assert main(f"train baseline --data mine.csv --out m --steps 2 {options}".split()) == 0
    assert "30 recordings gave 300 windows of 10 steps, 0.04 apart" in capsys.readouterr().err
    assert main(["probe", "m", "--data", "mine.csv", "--sites", "hook_embed", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["provenance"]["trajectories"]["shape"] == [60, 10, 1]


class Spring(nn.Module):
    """It takes a spring's stiffness as given, or reads it from the earlier bends, or else extrapolates a cubic."""

    def __init__(self, way):
        super().__init__()
        self.way = way
        self.site = nn.Identity()

    def forward(self, seen):
        x = [self.site(seen)]
        for _ in range(3):
            x.append(torch.cat([x[-1][:, :1], x[-1][:, :-1]], 1))
        if self.way == "cubic":
            return 4 * x[0] - 6 * x[1] + 4 * x[2] - x[3]
        earlier = x[2] * (torch.arange(seen.shape[1]) > 2)[:, None]
        read = -(earlier * (x[1] - 2 * x[2] + x[3])).cumsum(1) / (earlier.square().cumsum(1) + 1e-9)
        return 2 * x[0] - x[1] - (read if self.way == "reads" else 0.1) * x[0]


@pytest.mark.parametrize(
    ("way", "expected"),
    [("reads", ["yes", "inconclusive"]), ("given", ["no", "no"]), ("cubic", ["inconclusive", "inconclusive"])],
)
def test_whether_a_model_uses_a_label_of_recordings(way, expected):
    rng = np.random.default_rng(0)
    stiffness, size, phase = rng.uniform([0.05, 0.5, 0], [0.15, 2, 6], (60, 3)).T[..., None]
    x = size * np.sin(np.arccos(1 - stiffness / 2) * np.arange(40) + phase)
    data = ip.from_arrays({"x": x, "stiffness": stiffness[:, 0], "luck": rng.normal(size=60), "square": x**2})
    model = ip.wrap(Spring(way), data.world, ["site"])
    found = ip.uses(model, data, concepts=["stiffness", "luck", "square"], queries=300).table
    assert found.used.tolist() == [*expected, "not tested"]
