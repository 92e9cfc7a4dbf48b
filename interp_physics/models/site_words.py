"""Sites in words, such as "layer 0 MLP output". They come from what a model declares, and never from a site's name."""

from collections import Counter
from collections.abc import Mapping

from interp_physics.models.residual import ResidualGraph
from interp_physics.models.sites import STEPS, TOKENS, Role, SiteSpec

_AROUND_A_LAYER: dict[Role, str] = {"block input": "before", "residual": "inside", "block output": "after"}
_PARTS: dict[Role, str] = {
    "enrichment": "GNN enrichment",
    "query": "queries",
    "key": "keys",
    "value": "values",
    "scores": "attention scores",
    "pattern": "attention",
    "heads": "attention heads",
    "GNN pattern": "attention to the GNN",
    "GNN heads": "cross-attention heads",
}
"""Where the role's own name would be unclear."""


def _words(name: str, spec: SiteSpec, first_layer: int) -> str:
    if spec.role == "hidden" and not spec.label:
        # Nothing is declared, and the name is the one that the model's author knows it by.
        return name
    layer = "" if spec.layer is None else f"layer {spec.layer - first_layer}"
    if spec.reads:
        words = f"{layer} input to {spec.label or name}"
    elif spec.role in _AROUND_A_LAYER and not spec.label:
        words = f"stream {_AROUND_A_LAYER[spec.role]} {layer or 'a layer'}"
    else:
        words = f"{layer} {spec.label or _PARTS.get(spec.role, spec.role)}"
    sequence = "" if spec.stream in (STEPS, TOKENS) else spec.stream
    return f"{sequence} {words.strip()}".strip()


def site_words(sites: Mapping[str, SiteSpec]) -> dict[str, str]:
    """Words for each site's name, and for TransformerLens's name of each term. No two sites get the same words.

    >>> site_words({"h.0.mlp": SiteSpec("MLP output", 0), "mine": SiteSpec()})
    {'0_mlp_out': 'layer 0 MLP output', 'h.0.mlp': 'layer 0 MLP output', 'mine': 'mine'}
    """
    found = {}
    for name, spec in sites.items():
        layers = [other.layer for other in sites.values() if other.stream == spec.stream and other.layer is not None]
        found[name] = _words(name, spec, min(layers, default=0) if spec.stream != TOKENS else 0)
    repeats = Counter(found.values())
    found = {name: f"{words} ({name})" if repeats[words] > 1 else words for name, words in found.items()}
    graph = ResidualGraph(sites)
    terms = {graph.label(name): found[name] for name, spec in sites.items() if spec.writes}
    return terms | found
