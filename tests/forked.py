"""Real processes that skip the seconds of importing torch: each is forked from one server that has done so."""

import gc
import multiprocessing
import os
import runpy
import socket
import sys
import tempfile
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["lightning.pytorch.cli", "pandas", "timm", "torch._dynamo"])


class Forked:
    """`python -m module arguments`, with as much of `subprocess.Popen` as `wait_for` and the tests use."""

    def __init__(self, module, *arguments, env=None, own_group=False):
        self.folder = Path(tempfile.mkdtemp(dir=".")).absolute()
        environment = {**os.environ, **(env or {})}
        self.process = CONTEXT.Process(target=_run, args=(module, arguments, environment, self.folder, own_group))
        self.process.start()
        self.kill = self.process.kill

    def poll(self):
        return self.process.exitcode

    returncode = property(poll)

    def send_signal(self, number):
        os.kill(self.process.pid, number)

    def communicate(self, timeout):
        self.process.join(timeout)
        assert self.poll() is not None, f"still running after {timeout} s"
        return [(self.folder / name).read_text() for name in ("out", "err")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def fork_ranks(count, module, *arguments, env=None):
    """As a launcher starts them."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(count), **(env or {})}
    return [Forked(module, *arguments, env=shared | {"LOCAL_RANK": str(rank)}) for rank in range(count)]


def _run(module, arguments, environment, folder, own_group):
    gc.freeze()  # or the first full collection would copy all of the server's memory
    if own_group:
        os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__", alter_sys=True)
