"""On a GPU, small models wait on launches. So a step is recorded once as a CUDA graph, and then replayed."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

Step = Callable[[list[Tensor]], list[Tensor]]
_EAGER_STEPS = 3
"""They let the libraries and the optimisers allocate what they keep."""
_RECORDING = threading.Lock()


@contextmanager
def own_stream(device: torch.device) -> Iterator[None]:
    """A graph cannot be recorded on the default stream. With its own, each thread's work also overlaps the rest's."""
    if device.type != "cuda":
        yield
        return
    stream = torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    try:
        with torch.cuda.stream(stream), torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        stream.synchronize()


class Recorded:
    """A step whose inputs keep their shapes, and which never waits for the device. Call it inside `own_stream`."""

    def __init__(self, step: Step) -> None:
        self.step, self.calls = step, 0

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        self.calls += 1
        if not inputs[0].is_cuda or self.calls <= _EAGER_STEPS:
            return self.step(inputs)
        if self.calls == _EAGER_STEPS + 1:
            self.inputs, self.graph = [tensor.clone() for tensor in inputs], torch.cuda.CUDAGraph()
            with _RECORDING:
                self.graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self.outputs = self.step(self.inputs)
                finally:
                    self.graph.capture_end()
        torch._foreach_copy_(self.inputs, inputs)
        self.graph.replay()
        return [tensor.clone() for tensor in self.outputs]
