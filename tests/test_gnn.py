import itertools

import pytest
import torch
from torch.testing import assert_close

import interp_physics as ip
from interp_physics.models.native.gnn import build_gnn, edge_features

CONFIGS = [ip.GraphConfig(d_hidden=16), ip.GraphConfig(d_hidden=16, rounds=3, aggregation="sum")]


def bodies(count):
    return torch.randn(6, count, 3, generator=torch.Generator().manual_seed(count))


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("order", [[1, 0], [3, 0, 4, 1, 2]])
def test_permutation_equivariance(config, order):
    gnn, given, n = build_gnn(config), bodies(len(order)), len(order)
    (nodes, edges), (moved_nodes, moved_edges) = gnn(given), gnn(given[:, order])
    assert_close(moved_nodes, nodes[:, order])
    assert_close(moved_edges.unflatten(1, (n, n)), edges.unflatten(1, (n, n))[:, order][:, :, order])
    assert not torch.allclose(moved_nodes, nodes)


@pytest.mark.parametrize("config", CONFIGS)
def test_pretraining_gives_every_weight_a_gradient(config):
    start = build_gnn(config).state_dict()
    trained = ip.pretrain_gnn(config.replace(steps=5), bodies=3).gnn
    assert [name for name, weight in trained.named_parameters() if torch.equal(weight, start[name])] == []
    assert not any(weight.requires_grad for weight in trained.parameters())


def test_it_computes_the_formulas_one_body_at_a_time():
    gnn, given = build_gnn(CONFIGS[0]), bodies(3)[0]
    nodes, edges = gnn(given)
    z, e, g, step, triplet = given[:, 2:], edge_features(given), given[:, 2:].sum(0), gnn.first, gnn.edges
    (t1, t2, t3), (e1, e2, e3) = triplet.T(z).chunk(3, -1), triplet.E(e).chunk(3, -1)
    for j, k in itertools.product(range(3), repeat=2):
        m = torch.stack([step.messages.mlp(torch.cat([z[j], z[i], e[i, j], g])) for i in range(3)]).amax(0)
        gate = step.G3((step.G1(z[j]) + step.G2(m)).relu()).sigmoid()
        assert_close(nodes[j], gate * step.norm((step.O1(z[j]) + step.O2(m)).relu()))
        t = [t1[i] + t2[j] + t3[k] + e1[i, j] + e2[i, k] + e3[j, k] + triplet.G(g) for i in range(3)]
        assert_close(edges[3 * j + k], triplet.O3(torch.stack(t).amax(0)).relu())


@pytest.mark.parametrize("config", CONFIGS)
def test_the_planet_alone_matches_the_whole_graph(config):
    gnn = build_gnn(config)
    assert_close(gnn(bodies(4), everything=False)[0], gnn(bodies(4))[0][:, :1])


def test_the_shipped_gnn_knows_the_force():
    """An independent read-out: least squares on the compressed scale, scored on the force itself."""
    rng = torch.Generator().manual_seed(0)
    radius = torch.empty(8000, 1).uniform_(0.1, 4, generator=rng)
    outward = torch.nn.functional.normalize(torch.randn(8000, 2, generator=rng))
    model, force = ip.load("enrichment"), -outward / radius**2
    embedding = model.gnn(model.world.nodes(radius * outward, None))[0][:, 0].double()
    features = torch.nn.functional.pad(embedding, (0, 1), value=1)
    compressed = (-outward * (radius**-2).asinh()).double()
    guess = features[4000:] @ torch.linalg.lstsq(features[:4000], compressed[:4000], driver="gelsd").solution
    guess = guess * (length := guess.norm(dim=1, keepdim=True)).sinh() / length
    assert 1 - (guess - force[4000:]).square().mean() / force[4000:].var() >= 0.999


def test_the_same_seed_gives_the_same_gnn_twice():
    config = ip.GraphConfig(steps=20, d_hidden=16, aggregation="sum")
    first, again, other = (ip.pretrain_gnn(config, bodies=4, seed=seed) for seed in (0, 0, 1))
    torch.testing.assert_close(first.gnn.state_dict(), again.gnn.state_dict(), rtol=0, atol=0)
    assert first.scores == again.scores != other.scores
