"""Telling the user everything that is wrong at once, and what they should know though it stops nothing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from lightning.pytorch.utilities import rank_zero_only

from stitchwork.errors import StitchworkError


class Problems:
    """Gathers refusals, so that mending one does not merely reveal the next."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    @contextmanager
    def noting(self) -> Iterator[None]:
        """A refusal ends this block, and the work after it goes on."""
        try:
            yield
        except StitchworkError as error:
            if str(error) not in self.messages:
                self.messages.append(str(error))

    def refuse_if_any(self) -> None:
        if len(self.messages) > 1:
            items = [f"\n{number}. " + text.replace("\n", "\n   ") for number, text in enumerate(self.messages, 1)]
            raise StitchworkError(f"{len(items)} problems:{''.join(items)}")
        if self.messages:
            raise StitchworkError(self.messages[0])


@rank_zero_only
def notice(message: str) -> None:
    """On standard error, so that it stays out of a config that `init` prints."""
    print(f"Note: {message}", file=sys.stderr)
