"""Writing a table part by part, in the format that its suffix names."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa
from pyarrow import parquet

from stitchwork.files import atomic_write, csv_bytes

Write = Callable[[pa.Table], object]

ROW_GROUP = 10_000


@contextmanager
def _csv(file: IO[bytes]) -> Iterator[Write]:
    yield lambda part: file.write(csv_bytes(part.to_pandas(), header=file.tell() == 0))


@contextmanager
def _json_lines(file: IO[bytes]) -> Iterator[Write]:
    yield lambda part: file.writelines(f"{json.dumps(row, ensure_ascii=False)}\n".encode() for row in part.to_pylist())


@contextmanager
def _parquet(file: IO[bytes]) -> Iterator[Write]:
    """Gathers parts into row groups, since one group per batch would make a large, slow file."""
    waiting: list[pa.Table] = []
    writer = None

    def flush() -> None:
        nonlocal writer
        writer = writer or parquet.ParquetWriter(file, waiting[0].schema)
        writer.write_table(pa.concat_tables(waiting))
        waiting.clear()

    def write(part: pa.Table) -> None:
        waiting.append(part)
        if len(waiting) * len(part) >= ROW_GROUP:
            flush()

    try:
        yield write
    finally:
        if waiting:
            flush()
        if writer:
            writer.close()


WRITERS: dict[str, Callable[[IO[bytes]], AbstractContextManager[Write]]] = {
    ".csv": _csv,
    ".parquet": _parquet,
    ".jsonl": _json_lines,
}


@contextmanager
def table_writer(path: Path) -> Iterator[Write]:
    """Rows go to `<name>.partial.<suffix>`, which outlives a stop, and takes the place of `path` once complete."""
    growing = path.with_stem(f"{path.stem}.partial")
    with atomic_write(path, growing) as file, WRITERS[path.suffix.lower()](file) as write:

        def write_through(part: pa.Table) -> None:
            write(part)
            file.flush()

        yield write_through
