"""TransformerLens's hooks, with every name checked and no way for a hook to corrupt a cache or a weight."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

from torch import Tensor
from transformer_lens import HookedRootModule
from transformer_lens.hook_points import HookPoint
from transformer_lens.utilities import Slice

from interp_physics.errors import InputError, unknown
from interp_physics.models.inputs import AtLastTokens, Inputs, Spans
from interp_physics.models.sites import Role, SiteSpec

Edits = Mapping[str, Callable[[Tensor], Tensor] | AtLastTokens]
"""By site, a function from its activation [trajectory, token, ...] to a new one. None may work in place."""
Names = str | Sequence[str] | Callable[[str], bool] | None


@dataclass(frozen=True, repr=False, eq=False)
class _Record:
    """A hook that only reads, and so needs no copy."""

    store: Callable[[Tensor], None]

    def __call__(self, activation: Tensor, hook: HookPoint) -> None:
        self.store(activation)


class Site(HookPoint):
    """An identity that a model passes an activation through. A user's hooks come first, then `Model.run`'s edit."""

    def __init__(self, role: Role = "hidden", **details: Any) -> None:
        super().__init__()
        self.spec = SiteSpec(role, **details)
        self.pos_dim = self.spec.token_axis
        self.intercept: Callable[[Tensor], Tensor] | None = None

    def __call__(self, activation: Tensor) -> Tensor:
        # With no hook attached, the machinery of calling a module is skipped.
        if self._forward_hooks or self._backward_hooks or self._forward_pre_hooks:
            activation = super().__call__(activation)
        return activation if self.intercept is None else self.intercept(activation)

    @property
    def hooked_by_user(self) -> bool:
        return bool(self._forward_hooks or self._backward_hooks or self._forward_pre_hooks)

    @property
    def hooked(self) -> bool:
        return self.intercept is not None or self.hooked_by_user

    def remove_hooks(self, *args: Any, **kwargs: Any) -> None:
        """Every `with model.hooks(...)` ends by asking every site, and most have none."""
        if self.fwd_hooks or self.bwd_hooks:
            super().remove_hooks(*args, **kwargs)

    def add_hook(self, hook: Any, dir: Any = "fwd", *args: Any, **kwargs: Any) -> Any:
        """A user's hook gets a copy, so editing in place reaches neither a cache nor a weight."""
        if dir != "fwd" or isinstance(hook, _Record):
            return super().add_hook(hook, dir, *args, **kwargs)
        function = hook

        @wraps(function, updated=())
        def on_a_copy(tensor: Tensor, *, hook: HookPoint) -> Tensor:
            copy = tensor.clone()
            result = function(copy, hook=hook)
            return copy if result is None else result

        return super().add_hook(on_a_copy, dir, *args, **kwargs)


class Hooked(HookedRootModule):
    """A module with named sites."""

    sites: Mapping[str, SiteSpec]
    """In the order in which a pass reaches them."""
    hook_dict: dict[str, Site]  # type: ignore[assignment]

    def register_sites(self, points: Mapping[str, Site]) -> None:
        self.hook_dict = dict(points)
        self.mod_dict = dict(points)
        self.sites = {name: point.spec for name, point in points.items()}
        for name, point in points.items():
            point.name = name

    def tap(self, name: str, activation: Tensor) -> Tensor:
        """Pass an activation through a site, and go on with what comes back. It must not be changed in place."""
        return self.hook_dict[name](activation)

    @property
    def hooked(self) -> bool:
        return any(point.hooked for point in self.hook_dict.values())

    @property
    def hooked_by_user(self) -> bool:
        """A user's hook may index positions, so no shortcut that skips positions is taken while one is on."""
        return any(point.hooked_by_user for point in self.hook_dict.values())

    @contextmanager
    def unhooked(self) -> Iterator[None]:
        """Within it, no hook on a site fires and no edit acts."""
        before = {point: dict(vars(point)) for point in self.hook_dict.values() if point.hooked}
        try:
            for point in before:
                vars(point).update(intercept=None, _forward_hooks={}, _forward_pre_hooks={}, _backward_hooks={})
            yield
        finally:
            for point, state in before.items():
                vars(point).update(state)

    def switched_off(self, name: str) -> str | None:
        """The call that would let a site fire, if it needs one."""
        return None

    def switched_on(self, names: Sequence[str]) -> AbstractContextManager:
        """Within it, these sites fire."""
        return nullcontext()

    def sites_of(self, *roles: Role) -> list[str]:
        return [name for name, spec in self.sites.items() if spec.role in roles]

    def site_names(self, names: Names) -> list[str]:
        """The sites that a name, a list or a filter picks. Picking one that cannot fire, or none, is an error."""
        if names is None or callable(names):
            picked = [name for name in self.sites if not self.switched_off(name) and (names is None or names(name))]
        else:
            picked = [names] if isinstance(names, str) else list(dict.fromkeys(names))
        if not picked:
            raise InputError(f"No site was picked. This model has: {', '.join(self.sites)}.")
        for name in picked:
            if name not in self.sites:
                raise unknown("site", name, self.sites)
            if switch := self.switched_off(name):
                raise InputError(f"Site {name!r} fires only after {switch}.")
        return picked

    def spans(self, inputs: Inputs, site: str) -> Spans:
        return inputs.spans_of(self.sites[site].stream)

    @contextmanager
    def diverted(self, names: Sequence[str], intercept: Callable[[str, Tensor], Tensor]) -> Iterator[None]:
        """Within it, these sites hand their name and their activation to `intercept`, and go on with its result."""
        # A module's own way of setting an attribute is slow.
        states = {name: vars(self.hook_dict[name]) for name in names}
        before = {name: state["intercept"] for name, state in states.items()}
        try:
            for name, state in states.items():
                state["intercept"] = partial(intercept, name)
            yield
        finally:
            for name, state in states.items():
                state["intercept"] = before[name]

    @contextmanager
    def intercepting(self, inputs: Inputs, edits: Edits, read: Sequence[str] = ()) -> Iterator[dict[str, Tensor]]:
        """Within it, passes over these inputs are edited, and fill the dictionary that it gives."""
        seen: dict[str, Tensor] = {}
        waiting = {*edits, *read}

        def intercept(name: str, activation: Tensor) -> Tensor:
            waiting.discard(name)
            axis = self.sites[name].token_axis
            spans = self.spans(inputs, name)
            tokens = activation.movedim(axis, 1)
            if tokens.shape[1] != spans.count and not inputs.last_only:
                raise InputError(f"Site {name!r} has {tokens.shape[1]} tokens, and its spans count {spans.count}.")
            if (edit := edits.get(name)) is not None:
                tokens = edit.within(spans)(tokens) if isinstance(edit, AtLastTokens) else edit(tokens)
                activation = tokens.movedim(1, axis)
            if name in read:
                seen[name] = tokens
            return activation

        with self.diverted(self.site_names(list(waiting)) if waiting else [], intercept):
            yield seen
        if waiting:
            raise InputError(f"The model declares {', '.join(sorted(waiting))}, but its pass never got there.")

    def add_hook(self, name: Any, *args: Any, **kwargs: Any) -> None:
        for picked in self.site_names(name):
            super().add_hook(picked, *args, **kwargs)

    def hooks(self, fwd_hooks: Sequence = (), bwd_hooks: Sequence = (), *args: Any, **kwargs: Any) -> Any:
        def by_site(hooks: Sequence) -> list:
            return [(site, hook) for name, hook in hooks for site in self.site_names(name)]

        return super().hooks(by_site(fwd_hooks), by_site(bwd_hooks), *args, **kwargs)

    def get_caching_hooks(
        self,
        names_filter: Any = None,
        incl_bwd: bool = False,
        device: Any = None,
        remove_batch_dim: bool = False,
        cache: dict | None = None,
        pos_slice: Any = None,
    ) -> tuple[dict, list, list]:
        saved = {} if cache is None else cache
        positions = Slice.unwrap(pos_slice)

        def saver(name: str, key: str) -> _Record:
            def store(activation: Tensor) -> None:
                kept = activation.detach().to(device)
                if pos_slice is not None:
                    kept = positions.apply(kept, dim=self.sites[name].token_axis)
                if remove_batch_dim and len(kept) != 1:
                    raise InputError(f"`remove_batch_dim` needs a batch of 1 trajectory, got {len(kept)}.")
                saved[key] = kept[0] if remove_batch_dim else kept

            return _Record(store)

        names = self.site_names(names_filter)
        backward = [(name, saver(name, f"{name}_grad")) for name in names if incl_bwd]
        return saved, [(name, saver(name, name)) for name in names], backward

    def add_caching_hooks(self, names_filter: Any = None, *args: Any, **kwargs: Any) -> dict:
        return super().add_caching_hooks(self.site_names(names_filter), *args, **kwargs)
