"""Who gets which CUDA stream, on a stand-in for torch's pool. test_gpu_streams.py tries the real one."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import Mock

import pytest
import torch

from interp_physics.training.cuda_graphs import own_stream

GPU = torch.device("cuda")


@pytest.fixture(autouse=True)
def pool_of_32(monkeypatch):
    pool, default, thread = itertools.cycle([Mock() for _ in range(32)]), Mock(), threading.local()

    def current_stream(device=None):
        return getattr(thread, "stream", default)

    @contextmanager
    def switch(stream):
        before = current_stream()
        thread.stream = stream
        try:
            yield
        finally:
            thread.stream = before

    monkeypatch.setattr(torch.cuda, "Stream", lambda device: next(pool))
    monkeypatch.setattr(torch.cuda, "current_stream", current_stream)
    monkeypatch.setattr(torch.cuda, "stream", switch)


def stream_of_one_call():
    with own_stream(GPU):
        return torch.cuda.current_stream()


def test_a_long_call_keeps_its_stream_while_others_come_and_go():
    with own_stream(GPU), ThreadPoolExecutor(1) as other:
        theirs = [other.submit(stream_of_one_call).result() for _ in range(100)]
        assert torch.cuda.current_stream() not in theirs
        assert stream_of_one_call() is torch.cuda.current_stream()


def test_a_33rd_thread_waits_for_a_stream_and_errors_free_theirs():
    all_hold, release = threading.Barrier(33, timeout=30), threading.Event()

    def hold():
        with own_stream(GPU):
            all_hold.wait()
            release.wait(30)
            raise ZeroDivisionError(torch.cuda.current_stream())

    with ThreadPoolExecutor(33) as threads:
        holders = [threads.submit(hold) for _ in range(32)]
        all_hold.wait()
        late = threads.submit(stream_of_one_call)
        try:
            with pytest.raises(TimeoutError):
                late.result(0.2)
        finally:
            release.set()
        held = {holder.exception().args[0] for holder in holders}
        assert len(held) == 32 and late.result(30) in held
