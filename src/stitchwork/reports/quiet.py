"""Keeping libraries' tips and needless warnings out of a run's output."""

import logging
import warnings

# Advice that does not apply here: frozen layers are in eval mode, scores are already gathered, and so on.
NEEDLESS_WARNINGS = (
    "does not have many workers|module.s. in eval mode|sync_dist=True|smaller than the logging interval"
    "|dataloader is not resumable|find_unused_parameters=True was specified|GPU available but not used"
    "|`srun` command is available|LeafSpec|Grad strides do not match"
)


def quieten_libraries() -> None:
    warnings.filterwarnings("ignore", f"(?s).*({NEEDLESS_WARNINGS})")
    for library in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(library).setLevel(logging.WARNING)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
