"""What one process of a study takes on at a time. Its folder tells all processes how far it is."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from stitchwork.errors import Interrupted, StitchworkError, first_line
from stitchwork.files import write_json, write_text
from stitchwork.studies.training_run import RESULT
from stitchwork.training.checkpoints import TimeIsUp

FAILURE, RUNNING = "failure.json", ".running"


@dataclass
class Trial:
    """A failure counts only `since` the launch of the asking command, as an earlier one's cause may be gone."""

    name: str
    folder: Path
    run: Callable[[bool], str]  # writes RESULT, and returns a line about it; the flag asks for a process of its own
    seconds: float  # as estimated
    needs: Sequence["Trial"] = ()

    @property
    def is_done(self) -> bool:
        return (self.folder / RESULT).exists()

    def failure(self, since: float) -> str | None:
        if self.is_done:
            return None
        with suppress(FileNotFoundError):
            failure = json.loads((self.folder / FAILURE).read_bytes())
            if failure["time"] >= since:
                return failure["error"]
        return next((f"It starts from {own.name}, which failed." for own in self.needs if own.failure(since)), None)

    def is_open(self, since: float) -> bool:
        return not self.is_done and not self.failure(since)

    def claim(self, since: float) -> FileLock | None:
        """Its lock, held, if it can start and no other process has it."""
        if not self.is_open(since) or not all(own.is_done for own in self.needs):
            return None
        lock = FileLock(self.folder / ".lock", timeout=0)
        with suppress(Timeout):
            lock.acquire()
            if self.is_open(since):  # still
                return lock
            lock.release()
        return None

    def attempt(self, own_process: bool) -> str:
        """Run it, and return a line about its result or its failure."""
        # A trial that was running when its process died may be the cause, so it does not get the chance again.
        suspect = (self.folder / RUNNING).exists()
        (self.folder / FAILURE).unlink(missing_ok=True)
        write_text(self.folder / RUNNING, "")
        try:
            return self.run(own_process or suspect)
        except (Interrupted, TimeIsUp):
            raise
        except Exception as error:  # whatever one trial does wrong, the others are worth having
            ours = isinstance(error, StitchworkError)
            message = str(error) if ours else f"{type(error).__name__}: {first_line(error)}"
            write_json(self.folder / FAILURE, {"error": message, "time": time.time()})
            return f"failed. {message}"
        finally:
            (self.folder / RUNNING).unlink(missing_ok=True)
