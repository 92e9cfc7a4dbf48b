import gc
import os
import shutil

import pytest
import torch

import interp_physics as ip
from interp_physics import housekeeping
from interp_physics.models.native.build import build_model
from interp_physics.models.native.gnn import build_gnn
from interp_physics.studies.workers import Workers

housekeeping.keep_freed_memory()
housekeeping.collect_garbage_seldom()

if "PYTEST_XDIST_WORKER" in os.environ:
    # For the processes that tests start too: the number of threads changes the rounding.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

VARIANTS = {
    "baseline": {},
    "enrichment": {"enrichment": True},
    "narrow": {"enrichment": True, "enrichment_width": 2},
    "cross-attention": {"cross_attention": True, "gate_start": 0.7},
    "bottleneck": {"bottleneck": True},
    "everything": {"enrichment": True, "cross_attention": True, "gate_start": 0.7, "bottleneck": True, "n_heads": 2},
    "relative": {
        **dict(ip.variant("newtonian", d_model=32, n_layers=2, embed_std=0.02)),
        "gnn": ip.GraphConfig(d_hidden=16, smooth=True, readout=True),
    },
}


SLOWEST_FILES = ["cli", "findings", "invariants", "slurm", "analyses", "docs", "examples", "conformance", "sweep"]


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that the workers end together."""
    ranks = {f"test_{name}": rank for rank, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


def pytest_collection_finish():
    gc.freeze()


def use_threads_as_workers(patch):
    """For a test of what a sweep computes and not of its processes, each of which would import torch afresh."""
    patch.setattr(Workers, "of", lambda *_: Workers(1, threads=True))


@pytest.fixture
def workers_as_threads(monkeypatch):
    use_threads_as_workers(monkeypatch)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INTERP_PHYSICS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def _build(world=None, **options):
    """A model whose weights and biases are all large enough for a mistake to show."""
    config = ip.ModelConfig(**{"gnn": ip.GraphConfig(d_hidden=16), **options})
    model = build_model(config, world or ip.world(), 0, build_gnn(config.gnn))
    rng = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for _, weight in model.own_parameters():
            weight.add_(0.15 * torch.randn(weight.shape, generator=rng))
    return model


@pytest.fixture
def build():
    return _build


@pytest.fixture(params=VARIANTS)
def model(request):
    return _build(**VARIANTS[request.param])


@pytest.fixture
def everything():
    return _build(**VARIANTS["everything"])


@pytest.fixture(scope="session")
def orbits():
    return ip.world("kepler").sample(400, seed=1)


@pytest.fixture
def x(orbits):
    return orbits.observations[:5, :12]


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def open_page(browser):
    """Opens a page with no network, and checks afterwards that it fetched nothing and raised nothing."""
    context, faults = browser.new_context(offline=True), []

    def visit(path):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url == path.as_uri() or r.url.startswith("data:") or faults.append(r.url))
        page.goto(path.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 300)")
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 390, "The page is too wide for a phone."
        return page

    yield visit
    context.close()
    assert not faults
