"""What a run prints."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.table import Table

from stitchwork.errors import first_line
from stitchwork.ranks import is_first_rank
from stitchwork.tasks import Task


def say(message: object) -> None:
    """Print once per run, whatever the number of ranks. Users' text is never read as markup."""
    if is_first_rank():
        Console(markup=False, highlight=False, emoji=False).print(message, soft_wrap=isinstance(message, str))


@contextmanager
def tolerating_failure(what: str, consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever went wrong in there, the model matters more
        say(f"{what} failed ({first_line(error)}). {consequence}")


def figure(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.3g}".rstrip(".")


def score_table(tasks: Sequence[Task], scores: dict[str, float], split: str) -> Table:
    table = Table("task", "rows", "loss", f"{split} metrics", box=None)
    for column in table.columns:
        column.overflow = "fold"
    for task in tasks:
        prefix = f"{split}/{task.name}/"
        metrics = "  ".join(f"{name} {figure(scores.get(prefix + name))}" for name in task.headline or ["score"])
        table.add_row(task.name, str(scores[prefix + "count"]), figure(scores.get(prefix + "loss")), metrics)
    return table


def epoch_line(tasks: Sequence[Task], scores: dict[str, float]) -> str:
    leading = [(task.name, task.leading_metric) for task in tasks]
    parts = [f"{name} {metric} {figure(scores.get(f'val/{name}/{metric}'))}" for name, metric in leading]
    return f"val score {figure(scores.get('val/score'))}  ({', '.join(parts)})"
