"""Reading the checkpoints that a run starts from."""

from tests.helpers import model_settings

import stitchwork
from stitchwork.models import starts


def test_a_warm_start_reads_its_source_once(config, run, monkeypatch):
    read, reads = starts.read_checkpoint, []
    monkeypatch.setattr(starts, "read_checkpoint", lambda *args: reads.append(args[0]) or read(*args))
    stitchwork.fit(config, model_settings(init_from=str(run / "best.ckpt")), {"trainer": {"max_steps": 1}})
    assert reads == [run / "best.ckpt"]
