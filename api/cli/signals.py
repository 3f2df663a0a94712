"""Ctrl-C and `kill`."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def interruptible() -> Iterator[None]:
    """The block unwinds, and then the process ends by the signal itself, so that a shell's loop stops too.

    Nothing is printed: neither what a library has made of the interruption, nor Amaranth's warnings of unused parts.
    """
    caught: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        caught.append(number)
        raise KeyboardInterrupt

    heeded = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, interrupt) for number in heeded}
    try:
        yield
    finally:
        if caught:
            signal.signal(caught[0], signal.SIG_DFL)
            with suppress(OSError):
                sys.stdout.flush()
            signal.raise_signal(caught[0])
        for number, handler in handlers.items():
            signal.signal(number, handler)
