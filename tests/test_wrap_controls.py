"""A wrapped module's untrained control is its own initialisation, or the user's, or there is none."""

import pytest
import torch
from foreign import AroundBackbone, Of, backbone, mlp, seeded, zeroed
from torch import nn
from torch.nn.utils import parametrizations

import interp_physics as ip
from interp_physics.analysis.core.controls import NO_CONTROL

WORLD = ip.world(steps=12)


class Plain(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embed, self.head = nn.Linear(2, width), nn.Linear(width, 2)

    def forward(self, x):
        return self.head(self.embed(x).tanh())


def widen(module, std=3.0):
    for weight in module.parameters():
        nn.init.normal_(weight, std=std)


class ByHelper(Plain):
    def __init__(self, width=64):
        super().__init__(width)
        widen(self)


class KeepsItsArguments(Plain):
    def __init__(self, width, std):
        super().__init__(width)
        self.width, self.std = width, std
        self.apply(self.start)

    def start(self, part):
        if isinstance(part, nn.Linear):
            part.weight.data.normal_(0, self.std)


class Resets(Plain):
    def __init__(self, width):
        super().__init__(width)
        self.spare = nn.Parameter(torch.empty(width))
        self.reset_parameters()

    def reset_parameters(self):
        widen(self, 0.01)


class WideLinear(nn.Linear):
    def __init__(self):
        super().__init__(16, 16)
        self.weight.data *= 10


class Forgets(Plain):
    def __init__(self, width=64, std=0.02):
        super().__init__(width)
        widen(self, std)


class Loads(Plain):
    def __init__(self):
        super().__init__(64)
        self.embed.load_state_dict(seeded(nn.Linear, 2, 64).state_dict())


def subclass_of_a_backbone():
    body = backbone("gpt2")
    return AroundBackbone(type("Mine", (type(body),), {})(body.config))


@pytest.mark.filterwarnings("ignore:.*weight_norm.*")
@pytest.mark.parametrize(
    "make",
    [
        lambda: Plain(64),
        ByHelper,
        lambda: KeepsItsArguments(64, 5.0),
        lambda: Resets(64),
        lambda: mlp(WideLinear(), nn.LayerNorm(16)),
        lambda: mlp(nn.utils.weight_norm(nn.Linear(16, 16)), parametrizations.weight_norm(nn.Linear(16, 16))),
        lambda: AroundBackbone(backbone("gpt2")),
        lambda: AroundBackbone(backbone("mamba")),
        subclass_of_a_backbone,
    ],
)
def test_the_control_of_a_trained_module_starts_as_the_module_did(make):
    module, start = seeded(make), dict(seeded(make).named_parameters())
    widen(module, 0.5)
    model, stream = ip.wrap(module, WORLD), torch.get_rng_state()
    control = model.untrained()
    assert torch.equal(stream, torch.get_rng_state())
    for name, weight in control.module.named_parameters():
        assert not torch.equal(weight, module.get_parameter(name))
        if weight.numel() >= 16:
            assert weight.norm().item() == pytest.approx(start[name].norm().item(), rel=0.5), name
    x = WORLD.sample(2).observations
    assert torch.equal(control(x), model.untrained()(x)) and not torch.equal(control(x), model.untrained(1)(x))


def closing_over_itself():
    body = mlp()
    return Of(lambda _, x: body(x), body=body)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Forgets(std=4.0), "does not keep all of its arguments"),
        (lambda: ByHelper(32), "other weights than its constructor gives"),
        (Loads, "may load them"),
        (lambda: nn.Sequential(nn.Linear(2, 8), zeroed(nn.Linear(8, 2))), "1.weight was set by code outside"),
        (closing_over_itself, "not built as the wrapped one is"),
    ],
)
def test_where_the_start_cannot_be_known_there_is_no_control_unless_one_is_given(make, reason):
    model, orbits = ip.wrap(make(), WORLD), WORLD.sample(8)
    with pytest.raises(ip.Unsupported, match=f"{reason}.*`untrained=`"):
        model.untrained()
    result = ip.probe(model, WORLD.sample(40), targets="x")
    assert NO_CONTROL in result.notes and "untrained" not in set(result.table.condition)
    assert reason in result.provenance["model"]["model"]["untrained"]
    given = ip.wrap(model.module, WORLD, untrained=make)
    assert torch.equal(given.untrained(3)(orbits.observations), given.untrained(3)(orbits.observations))
    assert given.untrained().module is not model.module


@pytest.mark.parametrize(
    ("untrained", "message"),
    [
        (lambda _: None, "must give a torch.nn.Module"),
        (lambda own: own, "shares weights"),
        (lambda _: Plain(3), "differ"),
    ],
)
def test_a_wrong_untrained_module_is_refused(untrained, message):
    module = Plain(8)
    with pytest.raises(ip.InputError, match=message):
        ip.wrap(module, WORLD, untrained=lambda: untrained(module)).untrained()
