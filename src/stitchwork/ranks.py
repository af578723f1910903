"""Acting together when a run has several processes. All of it works in a single process too."""

from collections.abc import Callable
from typing import TypeVar

from torch import distributed

from stitchwork.errors import SharedError, StitchworkError

T = TypeVar("T")


def is_first_rank() -> bool:
    return not distributed.is_initialized() or distributed.get_rank() == 0


def gather(value: T) -> list[T]:
    """Every rank's value, in rank order, on every rank."""
    if not distributed.is_initialized():
        return [value]
    values = [value] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def on_every_rank(action: Callable[[], T]) -> T:
    """Run `action` everywhere. If it is refused anywhere, every rank fails with that message."""
    try:
        result, refusal = action(), None
    except StitchworkError as error:
        refusal = error
    for message in gather(refusal and str(refusal)):
        if message is not None:
            raise SharedError(message) from refusal
    return result


def on_first_rank(action: Callable[[], T]) -> T:
    """Run `action` on rank 0 alone, and give every rank its result or its refusal."""
    return gather(on_every_rank(lambda: action() if is_first_rank() else None))[0]  # type: ignore[return-value]
