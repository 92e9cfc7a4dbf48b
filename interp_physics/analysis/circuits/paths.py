"""Path patching: which readers of the residual stream carry one term's effect."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pandas as pd
import torch
from matplotlib.axes import Axes
from torch import Tensor

from interp_physics import plotting
from interp_physics.analysis.core.result import Result, analysis
from interp_physics.analysis.core.statistics import estimate
from interp_physics.analysis.core.window import Changes, Positions, Sites
from interp_physics.analysis.intervene.pairs import Donors, effects, pair_up, shuffled
from interp_physics.errors import InputError
from interp_physics.models.hooked import HookedModel
from interp_physics.models.native.transformer import Transformer
from interp_physics.worlds.trajectories import Trajectories

_READERS = {"Q": "hook_q_input", "K": "hook_k_input", "V": "hook_v_input", "MLP": "hook_mlp_in"}


@dataclass(frozen=True, eq=False, repr=False)
class Paths(Result):
    """The effect of each term by the reader that it enters first, as a share of the gap between the runs.

    "rest" is the total less the single paths: their interactions, and any cross-attention queries.
    """

    def plot(self, ax: Axes | None = None) -> Axes:
        axis = "share of the gap closed"
        return plotting.dots(self.table, "path", "effect", "site", ax=ax, title="Path patching", axis=axis)


@contextmanager
def _split_inputs(model: Transformer) -> Iterator[None]:
    cfg = model.cfg
    before = cfg.use_split_qkv_input, cfg.use_hook_mlp_in
    cfg.use_split_qkv_input = cfg.use_hook_mlp_in = True
    try:
        yield
    finally:
        cfg.use_split_qkv_input, cfg.use_hook_mlp_in = before


def _readers(model: Transformer, term: str) -> dict[str, str]:
    """The readers downstream of a term, by label."""
    if not term.endswith(("embed", "hook_enrich", "attn_out", "mlp_out")):
        raise InputError(f"{term!r} is not a term of the residual stream, such as hook_enrich or hook_attn_out.")
    first = model.first_layer_to_spread(term)
    readers = {f"layer {first - 1} MLP": f"blocks.{first - 1}.hook_mlp_in"} if ".hook_attn_out" in term else {}
    for layer in range(first, model.cfg.n_layers):
        readers |= {f"layer {layer} {label}": f"blocks.{layer}.{site}" for label, site in _READERS.items()}
    return readers | {"direct": f"blocks.{model.cfg.n_layers - 1}.hook_resid_post"}


def _adding(change: Tensor, site: str) -> Changes:
    return {site: lambda seen: seen + (change[:, :, None] if seen.ndim == 4 else change)}


@analysis
def patch_paths(
    model: HookedModel,
    trajectories: Trajectories,
    *,
    donors: Donors = None,
    read_at: int | None = None,
    sites: Sites = None,
    positions: Positions = "all",
    seed: int = 0,
) -> Paths:
    """Show the donor's value of a term to one reader at a time: Q, K, V, an MLP, or the output directly.

    `sites` are the terms: by default the enrichment, or else the token embedding. The rest is as in `patch`.

    >>> import interp_physics as ip
    >>> list(ip.patch_paths(ip.load("enrichment"), ip.world("kepler").sample(8)).table.path[:4])
    ['layer 0 Q', 'layer 0 K', 'layer 0 V', 'layer 0 MLP']
    """
    pairs = pair_up(model, trajectories, donors, read_at, positions, seed)
    if not isinstance(model, Transformer):
        raise InputError("Path patching needs a transformer.")
    terms = model.site_names(sites or ("hook_enrich" if model.config.enrichment else "hook_embed"))
    readers = {term: _readers(model, term) for term in terms}
    along, gaps = defaultdict(list), []
    with _split_inputs(model):
        for one, other in pairs.passes(terms):
            (own, own_terms), (theirs, their_terms) = one.run(read=terms), other.run(read=terms)
            gaps.append((theirs - own)[:, -1])
            for term in terms:
                change = torch.zeros_like(own_terms[term])
                change[:, pairs.positions] = (their_terms[term] - own_terms[term])[:, pairs.positions]
                routes = {label: _adding(change, site) for label, site in readers[term].items()}
                routes |= {"total": _adding(change, term), "control": _adding(shuffled(change), term)}
                for label, changes in routes.items():
                    along[term, label].append(((one.run(changes)[0] - own)[:, -1] * gaps[-1]).sum(-1))

    rows = []
    for term in terms:
        labels = [*readers[term], "total", "control"]
        draws = effects(
            torch.stack([torch.cat(along[term, label]) for label in labels], 1), torch.cat(gaps), pairs.bootstrap
        )
        by_path = dict(zip(labels, draws.T, strict=True))
        by_path = {**dict.fromkeys(labels[:-2]), "rest": draws[:, -2] - draws[:, :-2].sum(1), **by_path}
        rows += [{"site": term, "path": label, **estimate(d, "effect")} for label, d in by_path.items()]
    return Paths(pd.DataFrame(rows))
