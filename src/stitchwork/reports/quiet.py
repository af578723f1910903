"""Keeping libraries' tips and needless warnings out of a run's output."""

import logging
import os
import warnings

# Advice that does not apply here: frozen layers are in eval mode, scores are already gathered, and so on.
NEEDLESS_WARNINGS = (
    "does not have many workers|module.s. in eval mode|sync_dist=True|smaller than the logging interval"
    "|dataloader is not resumable|GPU available but not used"
    "|`srun` command is available|LeafSpec|Grad strides do not match"
)


def quieten_imports() -> None:
    """What has to be set before the libraries load. It reaches child processes, so it is for our own program only."""
    os.environ.setdefault("JSONARGPARSE_DEPRECATION_WARNINGS", "off")
    # DDP's advice against `find_unused_parameters`, which gradual unfreezing needs, bypasses Python's filters.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)  # it announces building its cache


def quieten_libraries() -> None:
    warnings.filterwarnings("ignore", f"(?s).*({NEEDLESS_WARNINGS})")
    for library in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(library).setLevel(logging.WARNING)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
