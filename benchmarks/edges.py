"""Edge attribution on a wrapped Hugging Face GPT-2 with random weights, beside TransformerLens's."""

import copy
from collections import defaultdict

import torch
import transformers
from timing import row, timed
from torch import nn
from transformer_lens.model_bridge.sources._bridge_builder import build_bridge_from_module
from transformer_lens.tools.analysis.attribution_patching import EdgeAttributionConfig, attribution_patch

import interp_physics as ip

LAYERS = 4
STEPS = 24
PAIRS = 8


class Forecaster(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.read_in = nn.Linear(2, body.config.n_embd)
        self.body = body
        self.head = nn.Linear(body.config.n_embd, 2, bias=False)

    def forward(self, x):
        return self.head(self.body(inputs_embeds=self.read_in(x), use_cache=False).last_hidden_state)


def subjects(width, x):
    """TransformerLens takes tokens. So each observation gets its own, and the first two logits are the prediction."""
    torch.manual_seed(0)
    sizes = {"n_embd": width, "n_layer": LAYERS, "n_head": max(4, width // 64), "n_positions": STEPS}
    config = transformers.GPT2Config(
        vocab_size=x.shape[:2].numel(), tie_word_embeddings=False, bos_token_id=0, eos_token_id=0, **sizes
    )
    network = transformers.GPT2LMHeadModel(config).eval()
    module = Forecaster(copy.deepcopy(network.transformer)).eval()
    network.transformer.wte.weight.copy_(module.read_in(x).flatten(0, 1))
    network.lm_head.weight[:2] = module.head.weight
    return module, build_bridge_from_module(network, "GPT2LMHeadModel", hf_config=config).eval()


def our_name(node):
    if node.head is not None:
        return f"L{node.layer}H{node.head}"
    return {"embed": "embedding", "logits": "output"}.get(node.kind, f"L{node.layer} MLP")


def largest_difference(table, results, size):
    """TransformerLens scores each position apart, and so its scores are summed here."""
    summed = defaultdict(float)
    for result in results:
        for (writer, reader), score in result.edge_scores.items():
            enters = reader.kind[0].upper() if reader.kind.endswith("_input") else ""
            summed[our_name(writer), our_name(reader), enters] += score / size
    assert len(summed) == len(table)
    return max(abs(edge.effect - summed[edge.writer, edge.reader, edge.enters]) for edge in table.itertuples())


def at_width(width):
    world = ip.world(steps=STEPS + 1)
    orbits = world.sample(2 * PAIRS, 11)
    x = orbits.observations[:, :-1]
    module, bridge = subjects(width, x)
    model = ip.wrap(module, world)
    own, donors = torch.arange(x.shape[:2].numel()).view(2, PAIRS, 1, STEPS)
    gaps = module(x[PAIRS:])[:, -1] - module(x[:PAIRS])[:, -1]

    @torch.enable_grad()
    def by_lens():
        """It runs one pair at a time in any case, and each pair has its own metric."""
        config = EdgeAttributionConfig(granularity="edge")
        return [
            attribution_patch(bridge, donor, tokens, lambda logits, gap=gap: logits[0, -1, :2] @ gap, config)
            for tokens, donor, gap in zip(own, donors, gaps, strict=True)
        ]

    ours = timed(lambda: ip.attribute_edges(model, orbits[:PAIRS], donors=orbits[PAIRS:], points=1, exact=0).table)
    theirs = timed(by_lens, 1)
    difference = largest_difference(ours.result, theirs.result, float(gaps.square().sum()))
    job = f"GPT-2 of width {width}: attribute {len(ours.result):,} edges, {PAIRS} orbits of {STEPS} steps"
    return row(job, "TransformerLens", theirs, ours, f"within {difference:.0e}")


def gpt2_edges():
    yield from map(at_width, (64, 768))


JOBS = [gpt2_edges]
