import gc

import pytest


@pytest.fixture(scope="module", autouse=True)
def libraries_stay_frozen():
    """Otherwise every study begins by searching all of their objects for garbage, which outlasts these trials."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gc, "unfreeze", lambda: None)
        yield


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes longer than these trials."""
    for command in ("compare", "tune"):
        monkeypatch.setattr(f"stitchwork.studies.{command}.write_page", lambda *_: "nowhere")
