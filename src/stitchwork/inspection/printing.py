"""What `check` prints."""

import pandas as pd
from rich.table import Column, Table

from stitchwork.data.findings import Finding
from stitchwork.data.sources import Rows
from stitchwork.inspection.counts import SHARES, split_names
from stitchwork.reports.console import say

MOST_CLASSES, RAREST_OF_MANY = 20, 5


def print_counts(rows: Rows, covered: pd.DataFrame, classes: dict[str, pd.DataFrame], oversampled: bool) -> None:
    sizes, shares = split_names(rows.splits).value_counts(), SHARES if oversampled else SHARES[:1]
    figures = [Column(heading, justify="right") for heading in (*sizes.index, "labelled", *shares)]
    table = Table(Column(overflow="fold"), *figures, box=None, pad_edge=False)
    table.add_row("photos" if rows.numbers is None else "rows", *(f"{size:,}" for size in sizes), style="bold")
    for task, labelled in covered.iterrows():
        table.add_row(task, *(f"{count:,}" for count in labelled), f"{labelled.sum() / len(rows):.0%}", style="bold")
        if task not in classes:
            continue
        counts = classes[task]
        shown = MOST_CLASSES if len(counts) <= MOST_CLASSES else RAREST_OF_MANY
        rarest = counts[SHARES[0]].rank(method="first") <= shown
        for name, row in counts[rarest].iterrows():
            in_splits = (f"{row[split]:,.0f}" for split in sizes.index)
            table.add_row(f"  {name}", *in_splits, "", *(f"{row[share]:.1%}" for share in shares))
        if not rarest.all():
            table.add_row(f"  and {(~rarest).sum():,} more, none rarer")
    say(table)
    if oversampled:
        say("`share as drawn` is after oversampling.")


def print_findings(findings: list[Finding]) -> None:
    for finding in findings:
        say(f"\n{finding}")
