"""Ctrl-C reaches only the main thread, so long work on another thread asks whether it should stop."""

import threading

_OWN = threading.local()


def follow(stop: threading.Event) -> None:
    """From now on, `check` on this thread raises once `stop` is set."""
    _OWN.stop = stop


def check() -> None:
    if hasattr(_OWN, "stop") and _OWN.stop.is_set():
        raise KeyboardInterrupt
