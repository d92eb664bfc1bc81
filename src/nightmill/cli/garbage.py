"""Python's garbage collector, in the processes that are nightmill's own."""

import atexit
import gc


def collect_seldom() -> None:
    """The libraries build a million lasting objects as they load. By default it searches them many times over."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
