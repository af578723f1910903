"""Which arm to train, and why, in plain words."""

from collections.abc import Iterator
from typing import Any

from stitchwork.models.balancing.catalogue import FIXED
from stitchwork.studies.arms import ALONE, SHARED
from stitchwork.studies.intervals import BETTER, UNCLEAR, WORSE, Gain

Arms = dict[str, dict[str, Any]]
"""As in compare.json."""

SAME_BUDGET = ("shared", "branch", "stitched")
NOTABLE_LOSS = 0.05


def points(gain: Gain | None, unit: str = "") -> str:
    """A gain in hundredths, with its 95% interval."""
    if gain is None:
        return "–"
    bounds = gain["interval"] and " ({:+z.1f} to {:+z.1f})".format(*(100 * bound for bound in gain["interval"]))
    return f"{100 * gain['value']:+z.1f}{unit}{bounds or ''}"


def recommend(arms: Arms, seeds: int) -> dict[str, Any]:
    """The cheapest arm that is not detectably worse. Picking the highest score instead would mostly pick luck."""
    # A mean without the seeds that failed would flatter an arm.
    fewest = min(arm["failed"] for arm in arms.values() if arm["score"] is not None)
    sound = {name: arm for name, arm in arms.items() if arm["failed"] == fewest and arm["score"] is not None}
    leader = max(sound, key=lambda name: sound[name]["score"])
    level = [name for name, arm in sound.items() if name == leader or not _is_outdone(arm, sound)]
    # An unsteady arm is never detectably worse, however far behind it is.
    close = [name for name in level if sound[leader]["score"] - sound[name]["score"] <= NOTABLE_LOSS]
    chosen, cheapest = (min(names, key=lambda name: _cost(arms[name])) for names in (close, level))
    detectable = any(arm["behind"] or _verdicts(arm) - {UNCLEAR} for arm in arms.values())

    if seeds - arms[ALONE]["failed"] < 2:
        lines = ["One seed cannot tell a difference from luck, so there is no detectable difference. Use more."]
    elif detectable:
        lines = _findings(arms)
    else:
        lines = ["There is no detectable difference between the arms, and no task detectably gains or loses."]
        if gain := arms[SHARED]["gain"]:
            lines.append(f"A shared trunk changes the score by {points(gain, unit=' points')}.")
    lines += _hints(arms[SHARED])
    if (method := arms[SHARED]["balancing"]) not in (None, FIXED):
        lines.append(
            f"Tasks that train together use the config's `balancing: {method}`, so the gains include its effect. "
            f"`--balancing '[{FIXED}]'` adds a shared trunk without it."
        )
    reason = "the cheapest arm" if len(level) == len(sound) else "the cheapest arm that is not detectably worse"
    if chosen != cheapest:
        reason = f"the cheapest arm within {100 * NOTABLE_LOSS:.0f} points of the highest score"
        lines.append(f"The cheaper {cheapest} is too far behind to risk, though more seeds might close the gap.")
    lines += [f"Recommended: {chosen}, {reason}.", *_caveats(chosen, leader, arms)]
    if failed := [name for name in arms if name not in sound]:
        lines.append(f"Not considered, since trials failed: {'; '.join(failed)}.")
    return {"arm": chosen, "detectable_difference": detectable, "as_good": close, "text": lines}


def _findings(arms: Arms) -> list[str]:
    lines = [_finding("the mean of the tasks", {name: arm["gain"] for name, arm in arms.items()}, arms)]
    for task in arms[ALONE]["tasks"]:
        lines.append(_finding(task, {name: arm["tasks"][task]["gain"] for name, arm in arms.items()}, arms))
    for name, arm in arms.items():
        if name != ALONE and (better := [other for other in arm["behind"] if other != ALONE]):
            lines.append(f"The arm {name} is detectably worse than {' and '.join(better)}.")
    return lines


def _hints(shared: dict[str, Any]) -> Iterator[str]:
    """For the main question only. Among all arms, some plain 95% interval would often clear zero by luck."""
    for task, own in shared["tasks"].items():
        gain = own["gain"]
        if gain and gain["verdict"] == UNCLEAR and gain["interval"] and gain["interval"][0] * gain["interval"][1] > 0:
            yield (
                f"A shared trunk may {'help' if gain['value'] > 0 else 'harm'} {task}, by {points(gain, ' points')}, "
                "but with this many comparisons that could be luck. More seeds would tell."
            )


def _caveats(chosen: str, leader: str, arms: Arms) -> Iterator[str]:
    if (lead := round(100 * (arms[leader]["score"] - arms[chosen]["score"]), 1)) > 0:
        yield f"The highest score is that of {leader}, but its lead of {lead} points may be luck."
    if (gain := arms[chosen]["gain"]) and gain["interval"] and gain["interval"][0] < -NOTABLE_LOSS:
        yield (
            f"The interval allows {chosen} to be {-100 * gain['interval'][0]:.0f} points worse than training alone. "
            "More seeds or more validation photos would narrow it."
        )
    if chosen == ALONE:
        yield "best.yaml trains the tasks side by side, with nothing in common but the frozen stages."
    if arms[chosen]["kind"] == "warm":
        yield "It starts from the single-task runs and so trains twice as long, which may be all that helps."


def _verdicts(arm: dict[str, Any]) -> set[str]:
    return {task["gain"]["verdict"] for task in arm["tasks"].values() if task["gain"]}


def _is_outdone(arm: dict[str, Any], others: Arms) -> bool:
    """Behind another arm over all tasks, or harmful to one task with nothing to show for it."""
    verdicts = _verdicts(arm)
    return any(name in (ALONE, *others) for name in arm["behind"]) or (WORSE in verdicts and BETTER not in verdicts)


def _cost(arm: dict[str, Any]) -> tuple[float, ...]:
    """By counts, since times would make the choice depend on what else the machine is doing."""
    return arm["flops"], arm["parameters"], arm["training"]["steps"], arm["kind"] == "variant"


def _finding(subject: str, gains: dict[str, Gain | None], arms: Arms) -> str:
    findings = []
    for verdict, verb in ((BETTER, "helps"), (WORSE, "harms")):
        if found := {name: gain for name, gain in gains.items() if gain and gain["verdict"] == verdict}:
            # Only where all else is equal is it sharing that makes the difference.
            plain = [name for name in found if arms[name]["kind"] in SAME_BUDGET]
            name = SHARED if SHARED in found else max(plain or found, key=lambda own: abs(found[own]["value"]))
            cause = "Sharing" if plain else "Sharing or longer training" if arms[name]["kind"] == "warm" else "One arm"
            findings.append(f"{cause} {verb} {subject}: {points(found[name], unit=' points')} for {name}.")
    return " ".join(findings) or f"For {subject} there is no detectable difference from training alone."
