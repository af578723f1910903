"""What config and data resolve into. The DataModule, the model and the checkpoint share it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, Self

from stitchwork.data.features import Features
from stitchwork.errors import StitchworkError
from stitchwork.images.preprocessing import Preprocessing
from stitchwork.registry import imported_class
from stitchwork.tasks import Task


@dataclass(frozen=True)
class Spec:
    tasks: list[Task]
    preprocessing: Preprocessing
    features: Features | None = None  # numbers in place of photos

    @property
    def input_size(self) -> tuple[int, ...]:
        """A photo's height and width, or the length of a row of numbers."""
        return (len(self.features.columns),) if self.features else self.preprocessing.size

    def to_plain(self) -> dict[str, Any]:
        plain = {"tasks": {task.name: task.to_plain() for task in self.tasks}, "images": asdict(self.preprocessing)}
        return plain | ({"features": asdict(self.features)} if self.features else {})

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        features = Features(**plain["features"]) if "features" in plain else None
        return cls(build_tasks(plain["tasks"]), Preprocessing(**plain["images"]), features)


def build_tasks(plain: dict[str, dict[str, Any]]) -> list[Task]:
    tasks = []
    for name, description in plain.items():
        with about_task(name):
            task = imported_class(description["class_path"], Task)(**description.get("init_args", {}))  # type: ignore[type-abstract]
        task.name = name
        tasks.append(task)
    return tasks


@contextmanager
def about_task(name: str) -> Iterator[None]:
    """Say which task an error is about."""
    try:
        yield
    except StitchworkError as error:
        raise StitchworkError(f"Task {name!r}: {error}") from error
