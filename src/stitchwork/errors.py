"""Failures that the user can mend, and the wording they share."""

import difflib
from collections.abc import Iterable, Sequence

MOST_LISTED = 10


class StitchworkError(Exception):
    """A failure whose message says what to change. The command line prints it without a traceback."""

    exit_code = 1


class SharedError(StitchworkError):
    """One that every rank raises at the same point, so that only the first needs to report it."""


class Interrupted(SharedError):
    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


class NonFiniteLoss(SharedError):
    def __init__(self, tasks: Sequence[str], when: str) -> None:
        names = ", ".join(map(repr, tasks))
        super().__init__(f"The loss of task {names} is not finite {when}. Lower `lr`, or set `gradient_clip_val: 1`.")


def suggest(given: object, choices: Iterable[object]) -> str:
    """A sentence that offers the choice nearest to `given`, or lists the choices if none is near."""
    names = {str(choice).casefold(): str(choice) for choice in choices}
    if nearest := difflib.get_close_matches(str(given).casefold(), names, n=1, cutoff=0.6):
        return f"Did you mean {names[nearest[0]]!r}?"
    return f"Choose from: {abridge(list(names.values()), ', ')}."


def abridge(items: Sequence[str], separator: str = "\n  ") -> str:
    """The first few items, and how many more there are."""
    more = [f"and {len(items) - MOST_LISTED} more"] if len(items) > MOST_LISTED else []
    return separator.join([*items[:MOST_LISTED], *more])


def first_line(error: BaseException) -> str:
    """Enough of a library's error to quote in one of ours."""
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def require(condition: object, message: str) -> None:
    if not condition:
        raise StitchworkError(message)
