"""The program's entry: failures become short messages."""

import gc
import io
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from stitchwork.errors import SharedError, StitchworkError
from stitchwork.reports.quiet import quieten_imports

KNOWN_FAILURES = {
    "MemoryError|out of memory|can't allocate memory|not enough memory": (
        "Out of memory. Lower `data.batch_size`. In training, `trainer.accumulate_grad_batches: 2` halves the memory "
        "and continues the run; a lower `data.size` or `unfreeze`, or a smaller `backbone`, help too."
    ),
    "Expected more than 1 value per channel": (
        "A device got a single photo, too few for this backbone's batch normalisation. Raise `data.batch_size` to "
        "4 times `trainer.devices` times `trainer.accumulate_grad_batches`, or raise `data.size`."
    ),
    "Connection (closed|reset) by peer|remote process exited": (
        "Another rank has failed; see its message. The same command continues the run."
    ),
}


def main(args: list[str] | None = None) -> None:
    with short_messages():
        quieten_imports()
        if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the output's encoding lacks must not end a run
            sys.stdout.reconfigure(errors="backslashreplace")
        with without_collecting():
            from stitchwork.cli.lightning_cli import StitchworkCLI  # in here, so that Ctrl-C is calm while it loads

        StitchworkCLI(args)


@contextmanager
def short_messages() -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as stop:
        if isinstance(stop, KeyboardInterrupt) or isinstance(stop.__context__, KeyboardInterrupt):  # via Lightning
            _fail("Interrupted.", 130)
        raise
    except StitchworkError as error:
        # A loader process passes an error on with its traceback in front of the message.
        message = str(error).rpartition(f"{StitchworkError.__module__}.StitchworkError: ")[2].strip()
        _fail(message if error.exit_code > 1 else f"Error: {message}", error.exit_code, isinstance(error, SharedError))
    except Exception as error:
        if explanation := _explain(error):
            _fail(f"Error: {explanation}")
        raise


@contextmanager
def without_collecting() -> Iterator[None]:
    """The libraries' million objects live for ever, and searching them for garbage costs a second or two."""
    first = "torch" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if first:
            gc.freeze()
        gc.enable()


def _explain(error: Exception) -> str | None:
    """A message for those of the libraries' errors that the user can mend."""
    for pattern, message in KNOWN_FAILURES.items():
        if re.search(pattern, f"{type(error).__name__}: {error}"):
            return message
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    refused = type(error).__name__ in ("MisconfigurationException", "ValueError", "RuntimeError")
    if refused and re.match(r"lightning\.pytorch\.(callbacks|loops|trainer)", frame.f_globals["__name__"]):
        return f"trainer: {str(error).strip()[:500]}"
    return None


def _fail(message: str, code: int = 1, on_all_ranks: bool = False) -> NoReturn:
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and getattr(distributed, "is_initialized", bool)()):
        print(message, file=sys.stderr)
        sys.exit(code)
    rank = distributed.get_rank()
    if rank == 0 or not on_all_ranks:
        print(message if on_all_ranks else f"[rank {rank}] {message}", file=sys.stderr, flush=True)
    if on_all_ranks:  # launchers kill the rest once a rank has ended, so wait until the message is out
        with suppress(RuntimeError):
            distributed.barrier()
    sys.stdout.flush()
    os._exit(code)  # an orderly exit can wait for ever on ranks that are gone
