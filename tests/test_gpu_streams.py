"""These skip without a CUDA device. `make gpu` runs them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from interp_physics.training.cuda_graphs import Recorded, own_stream

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
GPU = torch.device("cuda")


def count_up(steps):
    """Another thread's work in this graph, or this one's in another's, would change the count."""
    with own_stream(GPU):
        total = torch.zeros(1, device=GPU)
        one = torch.ones(1, device=GPU)
        step = Recorded(lambda inputs: [total.add_(inputs[0])])
        for _ in range(steps):
            step([one])
        return total.item(), torch.cuda.current_stream()


def test_a_stream_in_use_is_not_dealt_again():
    with own_stream(GPU), ThreadPoolExecutor(1) as other:
        assert torch.cuda.current_stream() not in [stream for _, stream in other.map(count_up, [5] * 70)]


def test_more_threads_than_streams_record_their_own_work():
    steps = [10 + 50 * (call % 7) for call in range(120)]
    with ThreadPoolExecutor(40) as threads:
        assert [total for total, _ in threads.map(count_up, steps)] == steps
