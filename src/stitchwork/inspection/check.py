"""The `check` command."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from stitchwork.data.findings import Finding
from stitchwork.data.splits import TRAIN
from stitchwork.files import atomic_write, csv_bytes
from stitchwork.inspection.copies import conflicting_labels, exact_copies, near_copies
from stitchwork.inspection.counts import class_counts, coverage, dependent_tasks, has_label, rare_classes
from stitchwork.inspection.printing import print_counts, print_findings
from stitchwork.inspection.sample_sheet import save_sample_sheet
from stitchwork.models.backbone import declares_weights
from stitchwork.reports.console import say
from stitchwork.training.config import Config, load_config
from stitchwork.training.earlier_runs import earlier_split
from stitchwork.training.prepare import configure


@dataclass(frozen=True)
class Checked:
    coverage: pd.DataFrame  # labelled rows, by task and split
    classes: dict[str, pd.DataFrame]  # for each task with classes: rows by class and split, and shares in training
    findings: list[Finding]
    folder: Path


def check(*configs: str | Path | Config) -> Checked:
    """Find what is wrong with the data before any training. Fails if `fit` would refuse it."""
    config = load_config(*configs)
    data, model, preprocessing = configure(config)
    found = data.examine(earlier_split(config))
    rows, survey, problems = found.rows, found.survey, found.problems
    spec = data.spec_for(preprocessing, found)
    if not problems.messages:
        with problems.noting():  # some settings, such as a layer's name, can only be tried on the network
            if model.backbone_weights is True and declares_weights(model.backbone_name):
                model.backbone_weights = False  # which saves a download
            model.build(spec)

    tasks = [task for task in data.tasks if task.name in found.labels]
    classes = {
        task.name: class_counts(found.labels[task.name], has_label(task, rows), rows.splits, found.draws)
        for task in tasks
        if len(found.labels[task.name])
    }
    covered = coverage(tasks, rows)
    findings = [
        Finding("Rows left out by `data.drop`", found.dropped),
        *found.warnings(),
        conflicting_labels(found.fitted, rows, survey),
        exact_copies(rows, survey),
        near_copies(rows, survey),
        rare_classes(covered, classes),
        dependent_tasks({task.name: found.labels[task.name] for task in tasks if not task.reads_maps}),
    ]
    findings = [finding for finding in findings if finding.cases]
    print_counts(rows, covered, classes, bool(data.oversample))
    print_findings(findings)

    folder = Path(config["trainer"]["default_root_dir"] or ".") / "check"
    _save_findings([Finding("Unusable photos", survey.fault_lines()), *findings], folder / "findings.csv")
    suspect = findings or not survey.usable.all()
    say(f"\nEvery finding is listed in {folder / 'findings.csv'}." if suspect else "")
    if not data.features and len(training := rows.take(survey.usable & (rows.splits <= TRAIN))):
        seed = config["seed_everything"]
        save_sample_sheet(training, found.fitted, spec.preprocessing, data.augment, seed, folder / "samples.png")
        say(f"What the network will see is in {folder / 'samples.png'}.")
    problems.refuse_if_any()
    say("Nothing stops `fit`.")
    return Checked(covered, classes, findings, folder)


def _save_findings(findings: list[Finding], path: Path) -> None:
    cases = [(finding.topic, case) for finding in findings for case in finding.cases]
    with atomic_write(path) as file:
        file.write(csv_bytes(pd.DataFrame(cases, columns=["finding", "case"], dtype="str")))
