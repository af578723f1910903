"""Turning a request to stop into a flag that training reads between steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from stitchwork.data.loading import STOP_SIGNALS


@contextmanager
def noting_signals() -> Iterator[list[int]]:
    """Yields the stop signals received so far. A second Ctrl-C interrupts at once."""
    received: list[int] = []

    def note(number: int, _frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    may_handle = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in STOP_SIGNALS if may_handle}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
