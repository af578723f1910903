"""The statistics of `compare`, and the choice that follows from them."""

import numpy as np
import pytest
from benchmarks.compare_error_rates import error_rates
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from stitchwork.studies.intervals import BETTER, BLOCKS, UNCLEAR, WORSE, Paired, deal_blocks, family_size
from stitchwork.studies.recommendation import recommend


def paired(groups=None, **by_row):
    """For a metric that is a mean over rows. Each arm is shaped (seeds, rows)."""
    blocks = deal_blocks(np.arange(next(iter(by_row.values())).shape[1]) if groups is None else groups)
    kept = [blocks >= 0, *(blocks != block for block in np.unique(blocks))]
    arms = {name: np.array([own[:, rows].mean(axis=1) for rows in kept]).T for name, own in by_row.items()}
    return Paired(arms, len(kept) - 1)


def test_where_only_seeds_vary_it_is_the_paired_t_interval():
    first, second = np.random.default_rng(0).normal(size=(2, 4, 1))
    gain = paired(a=first.repeat(60, 1), b=second.repeat(60, 1)).gain("a", "b")
    assert gain["interval"] == pytest.approx(stats.ttest_rel(first[:, 0], second[:, 0]).confidence_interval())


def test_where_only_rows_vary_it_is_the_paired_t_interval_over_rows():
    first, second = np.random.default_rng(0).normal(size=(2, 1, BLOCKS))
    gain = paired(a=first.repeat(3, 0), b=second.repeat(3, 0)).gain("a", "b")
    assert gain["interval"] == pytest.approx(stats.ttest_rel(first[0], second[0]).confidence_interval())


@given(st.integers(0, 10**6), st.integers(2, 5), st.integers(5, 90), st.integers(2, 6))
def test_what_both_arms_share_and_repeats_within_a_group_change_nothing(seed, seeds, rows, copies):
    random = np.random.default_rng(seed)
    a, b, common = random.normal(size=(3, seeds, rows))
    plain = paired(a=a, b=b).gain("a", "b", family=4)
    assert plain["simultaneous"][0] < plain["interval"][0] < plain["value"]
    assert paired(a=a + 9 * common, b=b + 9 * common).gain("a", "b")["interval"] == pytest.approx(plain["interval"])
    repeated = paired(np.arange(rows).repeat(copies), a=a.repeat(copies, 1), b=b.repeat(copies, 1))
    assert repeated.gain("a", "b")["interval"] == pytest.approx(plain["interval"])
    assert paired(a=a, b=b).gain("b", "a")["interval"] == pytest.approx([-end for end in plain["interval"][::-1]])


@pytest.mark.parametrize("noise", [(0, 0, 1), (0, 2, 1), (5, 0.5, 1), (2, 0.5, 3)])
def test_equal_arms_are_rarely_told_apart(noise):
    assert max(error_rates(7, 3, *noise, studies=250).values()) < 0.09


def test_a_failed_seed_is_left_out_of_both_arms_and_one_seed_proves_nothing():
    a, b = np.random.default_rng(0).normal(size=(2, 3, 200))
    a += 5
    a[2] = np.nan
    assert paired(a=a, b=b).gain("a", "b") == paired(a=a[:2], b=b[:2]).gain("a", "b")
    assert paired(a=a, b=b).gain("a", "b")["verdict"] == BETTER
    assert paired(a=a[1:], b=b[1:]).gain("a", "b")["verdict"] == UNCLEAR


def arm(kind, flops, score, behind=(), verdicts=(UNCLEAR, UNCLEAR), failed=0):
    def gain(verdict):
        return None if kind == "alone" else {"value": 0.01, "interval": [-0.01, 0.03], "verdict": verdict}

    costs = {"flops": flops, "parameters": flops, "training": {"steps": 1}, "balancing": None}
    tasks = {name: {"gain": gain(verdict)} for name, verdict in zip("xy", verdicts, strict=True)}
    return {
        "kind": kind,
        "score": score,
        "behind": behind,
        "failed": failed,
        "gain": gain(UNCLEAR),
        "tasks": tasks,
    } | costs


@given(st.integers(1, 200))
def test_the_comparisons_error_rates_add_up_to_the_whole(count):
    assert sum(1 / family_size(count, is_main=own == 0) for own in range(count)) == pytest.approx(1)


def test_a_gain_that_only_its_plain_interval_supports_is_a_hint_and_no_verdict():
    arms = {"alone": arm("alone", 2, 0.5), "shared": arm("shared", 1, 0.7)}
    arms["shared"]["tasks"]["x"]["gain"] |= {"value": 0.4, "interval": [0.1, 0.7]}
    found = recommend(arms, seeds=3)
    assert not found["detectable_difference"] and "may help x" in str(found) and "may help y" not in str(found)


@pytest.mark.parametrize(
    ("shared", "chosen", "says"),
    [
        ({}, "shared", "no detectable difference between the arms"),
        ({"behind": ["stitched"]}, "branch", "not detectably worse"),
        ({"verdicts": (WORSE, UNCLEAR)}, "branch", "Sharing harms x"),
        ({"verdicts": (WORSE, BETTER)}, "shared", "Sharing helps y"),
        ({"failed": 1}, "branch", "trials failed: shared"),
    ],
)
def test_the_cheapest_arm_that_is_not_detectably_worse_is_recommended(shared, chosen, says):
    others = {"alone": arm("alone", 3, 0.80), "branch": arm("branch", 2, 0.81), "stitched": arm("stitched", 4, 0.83)}
    found = recommend(others | {"shared": arm("shared", 1, 0.79, **shared)}, seeds=3)
    assert found["arm"] == chosen and says in " ".join(found["text"])


def test_one_arm_that_collapses_does_not_hide_a_difference_between_others():
    a, b, c = np.random.default_rng(0).normal(size=(3, 3, 200))
    c[0] -= 50
    assert paired(a=a + 2, b=b, c=c).gain("a", "b", family=2)["verdict"] == BETTER


def test_an_arm_far_behind_is_not_recommended_for_being_unsteady():
    assert recommend({"alone": arm("alone", 2, 0.9), "shared": arm("shared", 1, 0.5)}, seeds=3)["arm"] == "alone"
