"""Every method, on models whose answer is known by construction."""

import pytest
import torch

import interp_physics as ip

KINDS, SITE = ["reader", "carrier", "shut"], "hook_resid_post"


@pytest.fixture(scope="module")
def orbits():
    return ip.planted("reader").world.sample(600, seed=3)


@pytest.fixture(params=[0, 1])
def models(request):
    return [ip.planted(kind, seed=request.param) for kind in KINDS]


def test_position_and_force_share_every_coordinate_of_the_stream(models):
    assert (models[0].write[:2].norm(dim=0) > 0.01).all() and (models[0].write[4:6].norm(dim=0) > 0.01).all()


@pytest.mark.parametrize("probe", [ip.probe, ip.probe_nonlinear])
def test_probes_cannot_tell_the_reader_from_the_carrier(models, orbits, probe):
    reader, carrier = (
        probe(m, orbits, targets="force_vector", sites=SITE).where(condition="trained").r2 for m in models[:2]
    )
    assert reader.min() > 0.98 and reader.equals(carrier)


def test_ablation_can(models, orbits):
    reader, carrier, shut = (ip.ablate(model, orbits) for model in models)
    assert reader.table.low.min() > 10 * reader.intact_loss
    assert carrier.table.loss_added.abs().max() < 1e-3 * carrier.intact_loss and not shut.table.loss_added.any()


def test_ablation_gives_the_losses_that_the_formula_does(models, orbits):
    options = {"methods": ["zero", "resample"], "doses": [0, 0.5, 1], "positions": "last"}
    result, force = ip.ablate(models[0], orbits, **options), orbits[150:].stack(("force_x", "force_y"))[:, 98]
    zeroed = (force * orbits.world.dt**2).square().mean().item()
    assert result.where(method="zero").loss_added.tolist() == pytest.approx([0, zeroed / 4, zeroed], rel=0.1)
    assert result.row(method="resample", dose=1).loss_added == pytest.approx(2 * zeroed, rel=0.15)


def test_the_linear_part_is_all_of_a_linear_site(build, orbits):
    result = ip.ablate(build(), orbits[:60], sites="hook_embed", methods=["keep linear", "remove linear", "mean"])
    keep, remove, mean = result.table.loss_added
    assert abs(keep) < 1e-5 < abs(mean) and remove == pytest.approx(mean, rel=1e-3)


def test_ablating_chosen_nodes_and_edges(build, orbits):
    def added(model, **parts):
        return ip.ablate(model, orbits[:20], methods=["mean"], **parts).table.loss_added.item()

    enriched, crossed = build(enrichment=True), build(cross_attention=True, gate_start=1.0)
    assert added(enriched, nodes=[1]) == 0 and added(enriched, nodes=[0]) == pytest.approx(added(enriched))
    assert added(crossed, nodes=[0, 1], edges=range(4)) == pytest.approx(added(crossed))
    assert added(crossed, edges=[]) == 0 != added(crossed, edges=[2]) != added(crossed, edges=[1])


def test_erasure_can(models, orbits):
    reader, carrier = (ip.erase(model, orbits, concepts="force", sites=SITE) for model in models[:2])
    for result in (reader, carrier):
        assert (
            result.row(erased="nothing", metric="r2").value
            > 0.9
            > 0.1
            > result.row(erased="concept", metric="r2").value
        )
    for metric in ("loss_added", "rollout_error_added"):
        hurt, unhurt = (result.row(erased="concept − other function", metric=metric) for result in (reader, carrier))
        assert hurt.low > 10 * abs(unhurt.value)


def test_steering_can(models, orbits):
    for model, gain in zip(models, [1, 0, 0], strict=True):
        rows = ip.steer(model, orbits, concepts="force").where(condition="trained")
        assert rows.gain.tolist() == pytest.approx([gain] * 2, abs=0.01)
        assert rows.error.tolist() == pytest.approx([1 - gain] * 2, abs=0.01)


def test_alignment_can_though_its_bare_search_is_fooled(models, orbits):
    reader, carrier = (ip.align(m, orbits, hypotheses="force").table.set_index("condition").score for m in models[:2])
    assert reader["aligned"] > 0.95 and carrier["aligned"] < 0.05 < carrier["searched"]
    assert reader[["arbitrary labels", "random subspace", "untrained"]].max() < 0.1


def test_alignment_prefers_the_true_hypothesis(orbits):
    scores = ip.align(ip.planted("reader"), orbits).where(condition="aligned").groupby("hypothesis").score
    assert scores.min()["position and velocity"] > 0.5 > scores.max()["ellipse and phase"]


def test_gate_usage_finds_the_shut_gate(models, orbits):
    reader, carrier, shut = (
        ip.gate_usage(model, orbits, baseline=models[1]).table.set_index("metric").value for model in models
    )
    assert (reader["gate"], shut["gate"], shut["share"], shut["reliance"]) == (1, 0, 0, 0)
    assert shut["gate_gradient"] < -1e-4  # opening it would help
    assert reader["share"] == carrier["share"] > 0.05
    assert reader["benefit"] > 1e-4 and reader["reliance"] > 1e-4 > 1e-7 > abs(carrier["reliance"])


def test_behavioural_scores(models, orbits):
    reader, carrier = (ip.behaviour(m, orbits).table.set_index(["metric", "predictor", "k"]).value for m in models[:2])
    assert reader["force_gain", "model", 0] == pytest.approx(2, abs=0.05)  # it applies the new mass half a step early
    assert carrier["force_gain", "model", 0] == pytest.approx(0, abs=0.01)
    assert reader["recovery", "model", 3] < 0.05 and carrier["recovery", "model", 3] == pytest.approx(1, abs=0.01)
    assert [reader["kick_response", "copy", k] for k in (1, 3)] == pytest.approx([0.5, 0.75], abs=0.02)
    assert reader["kick_response", "constant velocity", 1] == pytest.approx(1, abs=0.01)


def test_attention_of_a_planted_head(build, orbits):
    model = build()
    model.add_hook("blocks.1.attn.hook_pattern", lambda p, hook: torch.eye(99).roll(-3, 1).expand_as(p))
    stats = ip.attention_stats(model, orbits[:4]).where(condition="trained", site="blocks.1.attn.hook_pattern")
    assert stats.value.tolist() == pytest.approx([3, 0])


@pytest.mark.parametrize("holds", ["force", "noise correction"])
def test_the_content_of_a_planted_bottleneck(build, holds):
    world, inputs = ip.world(steps=3, noise=1e-4), []
    model, orbits = build(world, context=3, bottleneck=True), world.sample(2000)
    truth, force = orbits.positions[:, :2], orbits.stack(("force_x", "force_y"))[:, :2].float()

    def acceleration(seen, hook):
        # The noise is so small that the first point tells which orbit this is.
        orbit = torch.cdist(inputs[-1][:, 0].double(), truth[:, 0].double()).argmin(1)
        noise = inputs[-1] - truth[orbit]
        return force[orbit] if holds == "force" else (noise.roll(1, 1) - 2 * noise) / world.dt**2

    model.add_hook("hook_input", lambda x, hook: inputs.append(x))
    model.add_hook("hook_bottleneck", acceleration)
    found = ip.bottleneck_content(model, orbits).where(condition="trained").set_index(["metric", "part"]).value
    assert found["share", holds] == pytest.approx(1, abs=1e-3) and found["share"].drop(holds).item() < 0.01
    assert found["cancelled"].item() == pytest.approx(float(holds != "force"), abs=1e-3)
