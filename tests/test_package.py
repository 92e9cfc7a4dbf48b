import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
STEADY = {"filelock", "pillow", "psutil"}
"""Their major versions rise often, and leave what we call as it is."""


def test_dependencies_whose_interface_moves_have_upper_bounds_that_hold():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for need in map(Requirement, project["dependencies"]):
        assert need.name in STEADY or "<" in {bound.operator for bound in need.specifier}, need
        assert version(need.name) in need.specifier, need


def test_torch_is_held_below_the_release_that_concept_erasure_cannot_import():
    """It calls torch.jit.script on import, which torch 2.16 lacks."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    needs = {need.name: need.specifier for need in map(Requirement, project["dependencies"])}
    assert "2.16.0" not in needs["torch"] or not {"concept-erasure", "torch-geometric"} & needs.keys()


def test_a_built_wheel_works_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", tmp_path / "site", ROOT], check=True)
    script = (
        "import interp_physics as ip, interp_physics.report.page as page, pathlib;"
        "model = ip.load('enrichment'); assert ip.predict(model).rollout_error < 0.1;"
        "page.write_page(pathlib.Path('page'), 'title', '', [], {}); print(ip.models.checkpoint.SHIPPED)"
    )
    alone = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    found = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=alone, capture_output=True, text=True)
    assert found.stdout.strip() == str(tmp_path / "site" / "interp_physics" / "checkpoints"), found.stderr


def test_the_shipped_models_stay_under_25_megabytes():
    assert 1e6 < sum(file.stat().st_size for file in (ROOT / "checkpoints").rglob("*")) < 25e6


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def make(tmp_path):
    """`make study` in a copy, with a Python that claims a version, and whose pip runs a given script."""
    if not shutil.which("make"):
        pytest.skip("make is not on PATH")
    (tmp_path / "scripts").mkdir()
    for name in ("Makefile", "pyproject.toml", "constraints.txt", "scripts/install.sh"):
        shutil.copy(ROOT / name, tmp_path / name)

    def run(minor, pip="echo Downloading with $*"):
        tools = tmp_path / "tools"
        tools.mkdir(exist_ok=True)
        program(tools / "pip", pip)
        program(tools / "interp-physics", "echo Ran $*")
        python = program(
            tools / "python",
            f"""case $1 in
            --version) echo Python 3.{minor}.0;;
            -m) mkdir $3; cp -R tools $3/bin;;
            -c) "{sys.executable}" -S -c "import sys; sys.version_info = (3, {minor}, 0); $2";;
            esac""",
        )
        # Variables given to an outer make would reach this one.
        alone = os.environ | {"MAKEFLAGS": "", "ARGS": ""}
        command = ["make", "study", f"PYTHON={python}"]
        return subprocess.run(command, cwd=tmp_path, env=alone, capture_output=True, text=True)

    return run


def test_an_old_python_gets_a_message_and_leaves_nothing(make, tmp_path):
    refused = make(9)
    assert refused.returncode and "3.11 or later is needed" in refused.stderr and "Python 3.9.0" in refused.stderr
    assert not (tmp_path / ".venv").exists()
    assert "Ran study" in make(12).stdout


def test_a_failed_install_removes_only_an_environment_that_it_made(make, tmp_path):
    assert make(12, pip="exit 1").returncode and not (tmp_path / ".venv").exists()
    assert "Ran study" in make(12).stdout
    (tmp_path / ".venv" / "installed").unlink()
    program(tmp_path / ".venv" / "bin" / "pip", "exit 1")
    assert make(12).returncode and (tmp_path / ".venv" / "bin" / "python").exists()


def test_a_broken_environment_is_named_and_kept(make, tmp_path):
    (tmp_path / ".venv").mkdir()
    assert "Delete it" in make(12).stderr and (tmp_path / ".venv").exists()


def test_the_install_shows_progress_and_tells_of_cuda(make):
    printed = make(12).stdout
    assert "Downloading with install" in printed and "--quiet" not in printed
    assert ("GB of CUDA" in printed) == (sys.platform == "linux")
    assert "CPU build" in (ROOT / "README.md").read_text(encoding="utf-8")
