"""The compiled step against the plain one."""

import pytest
import torch
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.models.native.build import build_model
from interp_physics.training.compiled import can_compile_whole, count_parts
from interp_physics.training.stack import Stack
from interp_physics.training.tracing import compiled
from interp_physics.worlds.orbits.kepler import KeplerWorld

CONFIG = ip.variant("baseline", n_layers=1, d_model=8)
RECIPE = ip.recipe("fast", steps=50, batch=12, trajectories=64, bf16=False, warmup=5)


@pytest.fixture
def two_threads():
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(usual)


def test_compiled_training_matches_the_plain_one_and_resumes_exactly(x, tmp_path, monkeypatch, request):
    plain = ip.train(CONFIG, recipe=RECIPE)
    request.getfixturevalue("two_threads")
    assert count_parts(RECIPE.batch, 99, 2) == 2
    unbroken = ip.train(CONFIG, recipe=RECIPE, compile=True)
    assert torch.get_num_threads() == 2
    assert_close(unbroken.log.loss.tolist(), plain.log.loss.tolist(), rtol=1e-4, atol=0)
    assert_close(unbroken.model(x), plain.model(x), rtol=0, atol=1e-3)

    save = Stack.save
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr("interp_physics.training.loop.SAVE_AFTER_SECONDS", 0)
        patched.setattr(Stack, "save", lambda stack: (save(stack), 1 / 0))
        ip.train(CONFIG, recipe=RECIPE, compile=True, out=tmp_path)
    assert torch.get_num_threads() == 2
    resumed = ip.train(CONFIG, recipe=RECIPE, compile=True, out=tmp_path)
    assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), rtol=0, atol=0)

    zeroed = resumed.model.run_with_hooks(x, fwd_hooks=[("ln_final.hook_normalized", lambda seen, hook: 0 * seen)])
    assert_close(zeroed, resumed.model.b_U.expand_as(zeroed))


def test_a_model_that_is_not_compiled_whole_has_its_loss_compiled():
    config = ip.variant("rnn", n_layers=1, d_model=8, context=3)
    losses = [ip.train(config, recipe=RECIPE, compile=compile).log.loss.tolist() for compile in (True, False)]
    assert_close(*losses, rtol=1e-3, atol=0)


def test_kept_code_holds_no_constant_of_an_earlier_function_and_compiling_changes_no_state():
    for size in (2.0, 3.0):
        scale = torch.full((20,), size)
        total = torch.zeros(20)
        add = compiled(lambda inputs, s=scale, t=total: [t.add_(s * inputs[0]).sum()], [torch.ones(20)], [total])
        assert not total.any()
        add([torch.full((20,), 5.0)])
        assert total.tolist() == [5 * size] * 20


@pytest.mark.parametrize(
    ("rows", "tokens", "threads", "parts"),
    [(32, 99, 2, 2), (32, 99, 16, 4), (128, 99, 1, 8), (4, 99, 2, 1), (31, 99, 2, 1), (1, 9999, 8, 1), (633, 5, 2, 3)],
)
def test_a_batch_is_cut_into_equal_parts_that_are_worth_a_thread(rows, tokens, threads, parts):
    assert count_parts(rows, tokens, threads) == parts


def test_a_users_own_graphs_are_never_traced():
    class Mine(KeplerWorld):
        name = "traced-or-not"

    models = {
        (world.is_built_in(), variant): build_model(ip.variant(variant), world, 0, ip.load(variant).gnn)
        for world in (ip.world("kepler"), Mine())
        for variant in ("baseline", "enrichment")
    }
    assert [key for key, model in models.items() if not can_compile_whole(model)] == [(False, "enrichment")]
