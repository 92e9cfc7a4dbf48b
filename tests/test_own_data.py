"""Trajectories from arrays and files, as people save them."""

import random
from datetime import date, timedelta

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import interp_physics as ip

RATE = np.linspace(0.2, 0.75, 12)
X, Y = (np.round(f(RATE[:, None] * np.arange(6)), 5) for f in (np.cos, np.sin))
EXPECTED = ip.from_arrays({"x": X, "y": Y, "rate": RATE.round(5)}, dt=2)
ROWS = [[str(n), str(2 * t), str(X[n, t]), str(Y[n, t]), f"{RATE[n]:.5f}"] for n in range(12) for t in range(6)]
HEADER = ["trajectory", "time", "x", "y", "rate"]


def read(folder, text):
    (folder / "mine.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return ip.read_trajectories(folder / "mine.csv")


def table(rows, header=HEADER):
    return "\n".join(",".join(row) for row in [header, *rows])


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.sets(
        st.sampled_from(["bom", "crlf", "semicolons", "upper", "title", "empty", "dates", "rows", "columns", "quoted"])
    )
)
def test_a_csv_as_people_save_it(tmp_path_factory, forms):
    rows, rng = [row.copy() for row in ROWS], random.Random(0)
    for row in rows if "dates" in forms else ():
        row[1] = str(date(2024, 2, 26) + timedelta(int(row[1])))
    rng.shuffle(rows if "rows" in forms else [])
    rows = [[title.upper() for title in HEADER] if "upper" in forms else HEADER, *rows]
    rows = [row[::-1] if "columns" in forms else row for row in rows]
    lines = [",".join(f'"{cell}"' if "quoted" in forms else cell for cell in row) for row in rows]
    lines[9:9] = ["", ",,,,"] * ("empty" in forms)
    lines = [line.replace(",", ";").replace(".", ",") if "semicolons" in forms else line for line in lines]
    lines[:0] = ["Run 7: trajectory against time", ""] * ("title" in forms)
    data = read(
        tmp_path_factory.mktemp("csv"), "\ufeff" * ("bom" in forms) + ("\r\n" if "crlf" in forms else "\n").join(lines)
    )
    assert data.world == EXPECTED.world and torch.equal(data.state, EXPECTED.state)


def changed(row, column, value):
    return table([[*r[:column], value, *r[column + 1 :]] if number == row else r for number, r in enumerate(ROWS)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (changed(8, 2, "about 1"), "On line 10, x is 'about 1', which is not a plain number"),
        (changed(8, 2, "inf"), "On line 10, x is inf, which is too large"),
        (changed(8, 1, "2"), "Repeated time: line 9 and line 10"),
        (changed(8, 3, '"1,234"'), "On line 10, '1,234' is ambiguous"),
        (table([*ROWS[:8], ROWS[8][1:], *ROWS[9:]]), "The row on line 10 has 4 values"),
        (table([*ROWS[:8], ['"1,4"', *ROWS[8][2:]], *ROWS[9:]]), "The row on line 10 has 4 values"),
        (table([*ROWS[:8], [*ROWS[8], "5"], *ROWS[9:]]), "The row on line 10 has 6 values"),
        ("\n".join(map(",".join, ROWS)), "No header names the columns"),
        (table(ROWS, [HEADER[0], "when", *HEADER[2:]]), "Name it with time= .* or give the time between rows as dt="),
        (table([]), "no rows under the header"),
        (table(ROWS, ["n", *HEADER[1:]]), r"with id= \(--id\).* would do for id: n, rate"),
        (table(ROWS, [*HEADER[:4], "X"]), "two columns named 'x'"),
        (table(ROWS, [*HEADER[:2], "a", "b", "c"]), "Name the coordinates to predict, each once. There are: a, b, c"),
        (table(ROWS).encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_csv_names_its_line(text, message, tmp_path):
    with pytest.raises(ip.InputError, match=f"mine.csv: .*{message}"):
        read(tmp_path, text)


def test_an_npz_gives_the_same_and_never_unpickles(tmp_path):
    np.savez(file := tmp_path / "mine.npz", observations=np.stack([X, Y], -1), Rate=RATE.round(5), dt=2)
    assert ip.read_trajectories(file).world == EXPECTED.world
    assert_close(ip.read_trajectories(file).quantities["rate"][:, 3], torch.tensor(RATE).float())
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(ip.InputError, match=r"cannot be read as an \.npz"):
        ip.read_trajectories(file)
    np.savez(file, x=np.array([{}], dtype=object))
    with pytest.raises(ip.InputError, match="plain arrays"):
        ip.read_trajectories(file)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": np.where(X[3, 2] == X, np.inf, X)}, r"'x' is infinite at index \(\d+, \d\)"),
        ({"x": X, "mass": np.ones(6)}, r"'mass' has shape \(6,\); it needs \(12, 6\) or \(12,\)"),
        ({"x": [X[0], X]}, "Only their first axis, time, may differ"),
        ({"x": X + 1e9}, "too little for float32"),
        (X, r"must be \[trajectory, step, coordinate\]"),
    ],
)
def test_bad_arrays_are_named(columns, message):
    with pytest.raises(ip.InputError, match=message):
        ip.from_arrays(columns)


def test_a_model_refuses_other_columns_and_another_step():
    model = ip.train(world=EXPECTED, recipe=ip.recipe("fast", steps=2)).model
    with pytest.raises(ip.InputError, match="has no graph"):
        ip.train("enrichment", world=EXPECTED)
    with pytest.raises(ip.InputError, match="reads the columns"):
        ip.evaluate(model, ip.from_arrays({"x": X, "y": Y}, coordinates=["y", "x"], dt=2))
    with pytest.raises(ip.InputError, match="steps are 2 apart, and these trajectories' are 1 apart"):
        ip.evaluate(model, ip.from_arrays({"x": X, "y": Y}))


def test_any_two_groups_can_be_contrasted(build, orbits):
    result = ip.delta_n(build(), orbits, groups={"where": ["x", "y"], "shape": ["eccentricity"]})
    best = result.probes.table.query("condition == 'trained' and best").set_index("target").r2
    assert result.groups == ("where", "shape")
    assert result.delta_n == pytest.approx((best["x"] + best["y"]) / 2 - best["eccentricity"])
    with pytest.raises(ip.InputError, match="Unknown quantity 'newtn'"):
        ip.delta_n(build(), orbits, groups=["newtn", "kepler"])


def test_a_rollout_is_given_nothing_from_the_future(build):
    data = ip.from_arrays({"x": X, "push": Y}, inputs=["push"])
    model, seen = build(data.world, context=6), data.observations.clone()
    seen[:, 3:, 1] = seen[:, 2:3, 1]
    for step in range(3, 6):
        seen[:, step, :1] = model(seen[:, :step])[:, -1].detach()
    expected = (seen - data.observations)[:, 3:, 0].abs().mean().item()
    assert ip.evaluate(model, data).rollout_error == pytest.approx(expected, rel=1e-4)
