"""Hook points that no hook can corrupt, and the two kinds of hook that analyses attach."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

from torch import Tensor
from transformer_lens.hook_points import HookPoint


@dataclass(frozen=True, repr=False, eq=False)
class Record:
    """Hands the activation to `store`, and leaves it alone."""

    store: Callable[[Tensor], None]

    def __call__(self, activation: Tensor, hook: HookPoint) -> None:
        self.store(activation)


@dataclass(frozen=True, repr=False, eq=False)
class Edit:
    """Replaces the activation by `change(activation)`, which must not work in place."""

    change: Callable[[Tensor], Tensor]

    def __call__(self, activation: Tensor, hook: HookPoint) -> Tensor:
        return self.change(activation)


class Site(HookPoint):
    """A hook point whose tensor has its batch on axis 0 and its positions on `pos_dim`."""

    pos_dim: int

    def __init__(self, pos_dim: int = 1, head_dim: int | None = None) -> None:
        super().__init__()
        self.pos_dim, self.head_dim = pos_dim, head_dim

    def __call__(self, activation: Tensor) -> Tensor:
        """With no hook attached, skip the machinery of calling a module."""
        if self._forward_hooks or self._backward_hooks or self._forward_pre_hooks:
            return super().__call__(activation)
        return activation

    def remove_hooks(self, *args: Any, **kwargs: Any) -> None:
        """Every `with model.hooks(...)` ends by asking every site, and most have none."""
        if self.fwd_hooks or self.bwd_hooks:
            super().remove_hooks(*args, **kwargs)

    @property
    def hooked(self) -> bool:
        return bool(self._forward_hooks or self._backward_hooks)

    @property
    def hooked_by_user(self) -> bool:
        ours = sum(isinstance(handle.user_hook, Record | Edit) for handle in self.fwd_hooks)
        return len(self._forward_hooks) > ours

    def add_hook(self, hook: Any, dir: Any = "fwd", *args: Any, **kwargs: Any) -> Any:
        """A user's hook gets a copy, so editing in place reaches neither a cache nor a weight."""
        if dir != "fwd" or isinstance(hook, Record | Edit):
            return super().add_hook(hook, dir, *args, **kwargs)
        function = hook

        @wraps(function, updated=())
        def on_a_copy(tensor: Tensor, *, hook: HookPoint) -> Tensor:
            copy = tensor.clone()
            result = function(copy, hook=hook)
            return copy if result is None else result

        return super().add_hook(on_a_copy, dir, *args, **kwargs)
