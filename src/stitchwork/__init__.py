"""Multi-task learning on images. Every command is also a function here."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that importing the package does not wait for torch.
_MODULES = {
    "init": "inspection.draft",
    "check": "inspection.check",
    "fit": "training.fit",
    "lr_find": "training.lr_find",
    "validate": "training.evaluate",
    "test": "training.evaluate",
    "predict": "serving.predict",
    "export": "serving.export",
    "dashboard": "training.dashboard",
    "compare": "studies.compare",
    "tune": "studies.tune",
    "MultiTaskEstimator": "studies.estimator",
    "Predictor": "serving.predictor",
    "load_config": "training.config",
    "load_model": "models.loading",
    "StitchworkError": "errors",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
