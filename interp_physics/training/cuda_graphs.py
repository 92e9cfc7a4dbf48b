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
_POOL_SIZE = 32
"""torch makes no new streams: it deals out this many for each device, in rotation."""
_HOLDERS: dict[torch.cuda.Stream, int] = {}
"""The thread that has each stream in use."""
_HOLDERS_CHANGED = threading.Condition()


def _free_stream(device: torch.device) -> torch.cuda.Stream | None:
    dealt = (torch.cuda.Stream(device) for _ in range(_POOL_SIZE))
    return next((stream for stream in dealt if stream not in _HOLDERS), None)


@contextmanager
def _lease(device: torch.device) -> Iterator[torch.cuda.Stream]:
    """A stream that no other thread has, since a graph records all work on its stream. Waits if all are taken."""
    current = torch.cuda.current_stream(device)
    if _HOLDERS.get(current) == threading.get_ident():
        yield current
        return
    with _HOLDERS_CHANGED:
        while (stream := _free_stream(device)) is None:
            _HOLDERS_CHANGED.wait()
        _HOLDERS[stream] = threading.get_ident()
    try:
        yield stream
    finally:
        with _HOLDERS_CHANGED:
            del _HOLDERS[stream]
            _HOLDERS_CHANGED.notify_all()


@contextmanager
def own_stream(device: torch.device) -> Iterator[None]:
    """A graph cannot be recorded on the default stream. With its own, each thread's work also overlaps the rest's."""
    if device.type != "cuda":
        yield
        return
    with _lease(device) as stream:
        stream.wait_stream(torch.cuda.current_stream(device))
        try:
            with torch.cuda.stream(stream), torch.autograd.set_multithreading_enabled(False):
                yield
        finally:
            stream.synchronize()


class Recorded:
    """A step whose inputs keep their shapes, and which never waits for the device. Call it inside `own_stream`."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.calls = 0

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        self.calls += 1
        if not inputs[0].is_cuda or self.calls <= _EAGER_STEPS:
            return self.step(inputs)
        if self.calls == _EAGER_STEPS + 1:
            self.inputs = [tensor.clone() for tensor in inputs]
            self.graph = torch.cuda.CUDAGraph()
            with _RECORDING:
                self.graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self.outputs = self.step(self.inputs)
                finally:
                    self.graph.capture_end()
        torch._foreach_copy_(self.inputs, inputs)
        self.graph.replay()
        return [tensor.clone() for tensor in self.outputs]
