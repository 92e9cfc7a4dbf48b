"""Single units and edges: the estimates against exact patching, and both against hooks written by hand."""

import dataclasses

import foreign
import numpy as np
import pytest
import torch
from conftest import _build
from tables import assert_sound_intervals

import interp_physics as ip
from interp_physics import plotting
from interp_physics.analysis.circuits.edges import edge_search
from interp_physics.analysis.circuits.faithfulness import area_from_one
from interp_physics.analysis.circuits.pruning import next_patches
from interp_physics.analysis.intervene.pairs import pair_up

WORLD = ip.world(steps=7, random_phase=True)
ORBITS = WORLD.sample(32)
OWN, DONORS = ORBITS[:4], ORBITS[4:8]


def native(**options):
    return _build(WORLD, context=7, d_model=8, n_heads=2, **options)


def around(name):
    return ip.wrap(foreign.seeded(foreign.AroundBackbone, foreign.backbone(name)), WORLD)


def share(model, hooks):
    """The share of the gap between the two runs that some hooks close."""
    x, donor = OWN.observations[:, :-1], DONORS.observations[:, :-1]
    own = model(x)[:, -1]
    gap = model(donor)[:, -1] - own
    return float(((model.run_with_hooks(x, fwd_hooks=hooks)[:, -1] - own) * gap).sum() / gap.square().sum())


def caches(model):
    return [model.run_with_cache(side.observations[:, :-1])[1] for side in (OWN, DONORS)]


MODELS = {"native": lambda: native(enrichment=True), "gpt2": lambda: around("gpt2"), "llama": lambda: around("llama")}


@pytest.mark.parametrize("name", MODELS)
def test_for_a_small_change_every_edges_estimate_is_its_exact_patch(name):
    model = MODELS[name]().double()
    # Llama's norm rounds to float32 whatever it is given.
    size = 1e-3 if name == "llama" else 1e-6
    own = dataclasses.replace(OWN, observations=OWN.observations.double())
    donors = dataclasses.replace(own, observations=own.observations + size * DONORS.observations)
    table = ip.attribute_edges(model, own, donors=donors, points=1, exact=1000).table
    assert table.effect.tolist() == pytest.approx(table.exact.tolist(), abs=1e-2 if name == "llama" else 1e-4)
    assert (table.effect.abs() > 1e-3).mean() > 0.5
    assert table[table.reader == "output"].effect.sum() == pytest.approx(1, abs=1e-2)
    assert not model.hooked and (name != "native" or not model.cfg.use_split_qkv_input)


@torch.no_grad()
def test_an_exact_edge_is_a_hook_on_one_heads_input():
    model = native()
    found = ip.attribute_edges(model, OWN, donors=DONORS, points=1, exact=1000)
    assert len(found.table) == 6 + 3 + 6 * 4 + 6 + 7
    model.set_use_attn_result(True)
    model.set_use_split_qkv_input(True)
    own, theirs = (cache["blocks.0.attn.hook_result"][:, :, 1] for cache in caches(model))

    def shown(seen, hook):
        seen[:, :, 0] += theirs - own

    expected = share(model, [("blocks.1.hook_k_input", shown)])
    assert found.row(writer="L0H1", reader="L1H0", enters="K").exact == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("name", "reader"), [("gpt2", "L1H1"), ("llama", "L1H2-3")])
@torch.no_grad()
def test_an_edge_into_one_head_of_a_backbone_leaves_the_other_heads_alone(name, reader):
    model = around(name)
    own, theirs = (cache["blocks.0.hook_mlp_out"] for cache in caches(model))
    with model.hooks([("blocks.1.hook_v_input", lambda seen, hook: seen + theirs - own)]):
        values = caches(model)[0]["blocks.1.attn.hook_v"]

    def one_head(seen, hook):
        seen[:, :, 1] = values[:, :, 1]

    found = ip.attribute_edges(model, OWN, donors=DONORS, points=1, exact=1000)
    expected = share(model, [("blocks.1.attn.hook_v", one_head)])
    assert found.row(writer="L0 MLP", reader=reader, enters="V").exact == pytest.approx(expected, rel=1e-3)


def test_with_enough_points_the_edges_from_the_embedding_carry_the_whole_gap():
    totals = [
        ip.attribute_edges(native(), OWN, donors=DONORS, points=points, exact=0).where(writer="embedding").effect.sum()
        for points in (1, 40)
    ]
    assert abs(totals[1] - 1) < 0.05 < abs(totals[0] - 1)


def test_in_the_strength_no_token_cancels_another():
    model = native()
    table = ip.attribute_edges(model, OWN, donors=DONORS, points=1, exact=0).table
    own, theirs = (cache["hook_embed"] for cache in caches(model))
    x, donor = (side.observations[:, :-1] for side in (OWN, DONORS))
    gap = (model(donor) - model(x))[:, -1].detach()
    model.set_use_split_qkv_input(True)
    nudge = torch.zeros(*own.shape[:2], 2, 8, requires_grad=True)
    with torch.enable_grad():
        nudged = model.run_with_hooks(x, fwd_hooks=[("blocks.0.hook_k_input", lambda seen, hook: seen + nudge)])
        (gradient,) = torch.autograd.grad((nudged[:, -1] * gap).sum(), nudge)
    by_token = (gradient[:, :, 0] * (theirs - own).detach()).sum(-1) / gap.square().sum()
    row = table.query("reader == 'L0H0' and enters == 'K'").iloc[0]
    assert row.strength == pytest.approx(float(by_token.abs().sum()), rel=1e-3)
    assert row.strength > 1.1 * by_token.sum(1).abs().sum()


@pytest.mark.parametrize("name", ["native", "gpt2"])
@torch.no_grad()
def test_among_other_patches_an_edges_slope_is_that_of_a_small_patch(name):
    pairs = pair_up(MODELS[name]().double(), OWN, DONORS, None, "all", 0)
    with edge_search(pairs) as search:
        table = search.edges.table
        patched = torch.rand(len(table), generator=torch.Generator().manual_seed(0)) < 0.4
        lost, effects, _ = next_patches(search, pairs, patched)
        (run,) = search.runs(pairs)
        for edge in table.index[table.reader == "L0 MLP"]:
            further = patched.double() + 1e-6 * (torch.arange(len(table)) == edge)
            closed = run.along(search.patching(run, further[None])).sum() / run.gap.square().sum()
            assert float(effects[edge]) == pytest.approx(float(closed - lost) / 1e-6, rel=1e-3)


def test_what_goes_round_the_stream_is_no_part_of_the_gap():
    shifted = dataclasses.replace(ORBITS, observations=ORBITS.observations + 0.5)
    found = ip.find_circuit(native(residual_output=True), ORBITS, donors=shifted, points=1)
    ends = found.table[found.table.share.isin([0.001, 1])]
    assert ends.faithfulness.tolist() == pytest.approx([0, 1] * 3, abs=1e-4)
    assert ends.error.tolist() == pytest.approx([1, 0] * 3, abs=1e-4)
    with pytest.raises(ip.Unsupported, match="change no prediction"):
        ip.find_circuit(native(), ORBITS, donors=ORBITS)


def test_the_area_is_that_of_the_distance_from_one():
    curves = torch.tensor([[1.0] * 10, [0.0] * 10, [2.0] * 10, [0.0] * 9 + [1.0]])
    assert area_from_one(curves).tolist() == pytest.approx([0, 0.999, 0.999, 0.749])


@pytest.mark.parametrize("shape", ["chain", "composed heads"])
def test_a_planted_circuit_is_found_and_random_ones_are_not_faithful(shape):
    known = ip.planted_circuit(shape, seed=9)
    orbits = known.model.world.sample(64)
    found = ip.find_circuit(known.model, orbits[:32], donors=orbits[32:])
    assert known.auroc(found.ranking.table) > 0.95
    assert all(known.planted(found.ranking.top(4))) and all(known.planted(found.kept(4)))
    assert sorted(found.order) == list(found.ranking.table.index)
    assert found.areas.high["found"] < 0.2 and found.areas.low["random"] > 0.4
    assert_sound_intervals(found.table)
    ax = found.draw(plotting.figure()[1][0])
    assert len(ax.patches) == len(found.edges) and {"embedding", "output"} < {text.get_text() for text in ax.texts}


@pytest.mark.parametrize("name", ["native", "gpt2"])
@torch.no_grad()
def test_a_units_patch_is_a_hook_on_it_and_the_estimates_sum_to_its_sites(name):
    model, site = native() if name == "native" else around(name), "blocks.1.mlp.hook_post"
    found = ip.attribute_units(model, OWN, donors=DONORS, points=1, exact=0)
    assert len(set(found.table.site)) == 4
    whole = ip.attribution_patch(model, OWN, donors=DONORS, sites=list(set(found.table.site)), exact=False).table
    by_site = [table.groupby("site").effect.sum().to_dict() for table in (found.table, whole)]
    assert by_site[0] == pytest.approx(by_site[1], abs=1e-4)

    best = ip.attribute_units(model, OWN, donors=DONORS, sites=site, exact=1).top(1).iloc[0]
    theirs = caches(model)[1][site]

    def one_neuron(seen, hook):
        seen[..., best.unit] = theirs[..., best.unit]

    assert best.exact == pytest.approx(share(model, [(site, one_neuron)]), rel=1e-3)


@pytest.mark.parametrize("shape", ["two branches", "composed heads", "shallow", "tall"])
def test_the_units_of_a_planted_circuit_rank_first(shape):
    known = ip.planted_circuit(shape, seed=9)
    orbits = known.model.world.sample(64)
    heads = known.model.sites_of("heads")
    table = ip.attribute_units(known.model, orbits[:32], donors=orbits[32:], sites=heads, exact=0).table
    names = [f"L{heads.index(site)}H{unit}" for site, unit in zip(table.site, table.unit, strict=True)]
    writers = {writer for writer, _, _ in known.edges}
    planted = np.isin(names, list(writers))
    assert table.strength[planted].min() > table.strength[~planted].max()


def test_ablating_a_unit_is_ablating_its_site_if_no_other_is_read():
    model, heads, neurons = native(), "blocks.0.attn.hook_z", "blocks.1.mlp.hook_post"
    with torch.no_grad():
        model.blocks[0].attn.out.weight[:, :4] = 0
        model.blocks[1].mlp.out.weight[:, 2:] = 0
    whole = ip.ablate(model, ORBITS, sites=[heads, neurons], methods="mean").table.loss_added
    each = ip.ablate(model, ORBITS, units="each", methods="mean")
    assert each.where(site=heads).loss_added.tolist() == pytest.approx([0, whole[0]], abs=1e-7) and whole.all()
    some = ip.ablate(model, ORBITS, sites=neurons, units=[np.int64(5), [0, 1]], methods="mean")
    assert some.table.unit.tolist() == [5, "0+1"]
    assert some.table.loss_added.tolist() == pytest.approx([0, whole[1]], abs=1e-7)
    assert each.plot(plotting.figure()[1][0]).has_data()


@pytest.mark.parametrize("units", [[2], [-1], [], "all", [0.5], [[]]])
def test_units_that_a_site_lacks(units):
    with pytest.raises(ip.InputError, match="has units 0 to 1"):
        ip.ablate(native(), ORBITS, units=units)


@pytest.mark.parametrize("options", [{"points": 0}, {"points": 2.5}, {"exact": -1}, {"exact": True}])
def test_counts_must_be_whole_numbers(options):
    with pytest.raises(ip.InputError, match="must be a whole number"):
        ip.attribute_edges(native(), OWN, **options)
