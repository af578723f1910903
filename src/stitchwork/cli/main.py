"""The program's entry: failures become short messages."""

import os
import re
import sys
from contextlib import suppress
from typing import NoReturn

from stitchwork.errors import SharedError, StitchworkError

OUT_OF_MEMORY = (
    "Out of memory. `trainer.accumulate_grad_batches: 2` halves the rows held at once for the same gradient, and "
    "continues the run. Otherwise lower `data.batch_size`, `data.size` or `unfreeze`, or choose a smaller `backbone`."
)


def main(args: list[str] | None = None) -> None:
    try:
        os.environ.setdefault("JSONARGPARSE_DEPRECATION_WARNINGS", "off")
        from stitchwork.cli.lightning_cli import StitchworkCLI  # in here, so that Ctrl-C is calm while it loads

        StitchworkCLI(args)
    except KeyboardInterrupt:
        _fail("Interrupted.", 130)
    except StitchworkError as error:
        # A loader process passes an error on with its traceback in front of the message.
        message = str(error).rpartition(f"{StitchworkError.__module__}.StitchworkError: ")[2].strip()
        _fail(message if error.exit_code > 1 else f"Error: {message}", error.exit_code, isinstance(error, SharedError))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or re.search(
            "out of memory|can't allocate memory|not enough memory", str(error)
        ):
            _fail(f"Error: {OUT_OF_MEMORY}")
        if re.search("Connection (closed|reset) by peer|remote process exited", str(error)):
            _fail("Error: another rank has failed; see its message. The same command continues the run.")
        raise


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
