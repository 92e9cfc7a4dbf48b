"""Turn a function of tensors into C++, which runs without Python's lock. torch keeps the result for later runs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import CodeGen, GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

from interp_physics.training.cuda_graphs import Step


def _adamw(*tensors: list[Tensor], lr: Tensor, beta1: float, beta2: float, eps: float, **unused: Any) -> None:
    """torch's fused AdamW with no decay, in operations that the compiler knows."""
    weights, gradients, means, squares, _, steps = tensors
    for weight, gradient, mean, square, step in zip(weights, gradients, means, squares, steps, strict=True):
        mean.lerp_(gradient, 1 - beta1)
        square.lerp_(gradient.square(), 1 - beta2)
        spread = (square / (1 - beta2**step)).sqrt() + eps
        weight.sub_(lr.float() / (1 - beta1**step) * mean / spread)


def _drop_marks(traced: GraphModule) -> None:
    """The compiler refuses the profiler's marks, which torch's optimisers set, and the tracer's notes on shapes."""
    for node in reversed(traced.graph.nodes):
        node.meta.clear()
        if getattr(node.target, "namespace", None) == "profiler":
            traced.graph.erase_node(node)


def _lift_constants(traced: GraphModule) -> list[Tensor]:
    """Make its constants its first arguments, so that no kept code holds the numbers of another model."""
    graph = traced.graph
    # Arguments are then passed one by one, whatever the traced function's signature was.
    graph.set_codegen(CodeGen())
    first = next(iter(graph.nodes))
    constants = []
    for node in graph.find_nodes(op="get_attr"):
        constants.append(getattr(traced, node.target))
        with graph.inserting_before(first):
            node.replace_all_uses_with(graph.placeholder(f"given_{node.name}"))
        graph.erase_node(node)
    return constants


def compiled(function: Step, examples: list[Tensor], state: Sequence[Tensor]) -> Step:
    """`function` may read and change `state`, which it reaches by itself. Compiling leaves that as it was."""
    shared = [tensor.detach() for tensor in state]
    before = [tensor.clone() for tensor in shared]

    def with_state(*tensors: Tensor) -> list[Tensor]:
        # The tracer knows the state's tensors wherever it meets them, since they are among its arguments.
        return function(list(tensors[: len(examples)]))

    traced = make_fx(with_state, {torch.ops.aten._fused_adamw_.tensor_lr: _adamw})(*examples, *state)
    torch._foreach_copy_(shared, before)
    _drop_marks(traced)
    constants = _lift_constants(traced)
    run = torch._inductor.standalone_compile(
        GraphModule(torch.nn.Module(), traced.graph),
        [*constants, *examples, *shared],
        dynamic_shapes="from_example_inputs",
        options={"config_patches": {"cpp_wrapper": True, "cpp.threads": torch.get_num_threads()}},
    )
    return lambda inputs: run(*constants, *inputs, *shared)
