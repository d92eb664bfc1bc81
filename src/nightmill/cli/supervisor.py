"""Keeping one of `up`'s child processes running."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

from nightmill.cli.servers import Child
from nightmill.lib.core.errors import UserError
from nightmill.lib.core.progress import console

MOST_DEATHS, WITHIN_SECONDS = 5, 600


class Supervised:
    def __init__(self, start: Callable[[], AbstractContextManager[Child]], stack: ExitStack) -> None:
        """`stack` stops whichever process runs when it closes."""
        self._start, self._stack, self._deaths = start, stack.enter_context(ExitStack()), list[float]()
        self.child = self._stack.enter_context(start())

    def revive(self) -> None:
        """Start it again if it has died. One that keeps dying ends `up`, so that the owner hears of it."""
        while True:
            try:
                return self.child.check()
            except UserError as death:
                self._count(death)
            self._stack.close()
            time.sleep(len(self._deaths) - 1)
            try:
                self.child = self._stack.enter_context(self._start())
            except UserError as failure:
                console.print(str(failure))

    def _count(self, death: UserError) -> None:
        now = time.monotonic()
        self._deaths = [*(moment for moment in self._deaths if now - moment < WITHIN_SECONDS), now]
        if len(self._deaths) >= MOST_DEATHS:
            raise UserError(f"{death} It did so {MOST_DEATHS} times in {WITHIN_SECONDS // 60} minutes.")
        console.print(f"{death} Starting it again.", soft_wrap=True)
