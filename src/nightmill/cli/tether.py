"""Runs a module for no longer than the process that started it: `python -m nightmill.cli.tether MODULE ARGS...`.

That process keeps this one's standard input open. When it dies, by whatever signal, the pipe closes, and this
process group ends too, so that no server is left behind on its port.
"""

import os
import runpy
import signal
import sys
import threading

from nightmill.cli.memory import collect_seldom


def _end_with_parent() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    collect_seldom()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
