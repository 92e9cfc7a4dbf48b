import os
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
STEADY = {"filelock", "pillow", "psutil"}
"""Their major versions rise often, and leave what we call as it is."""


def test_dependencies_whose_interface_moves_have_upper_bounds_that_hold():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for need in map(Requirement, project["dependencies"]):
        assert need.name in STEADY or "<" in {bound.operator for bound in need.specifier}, need
        assert version(need.name) in need.specifier, need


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
