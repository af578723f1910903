import os

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stitchwork.data.cache import Cache
from stitchwork.data.sampler import StepSampler
from stitchwork.data.views import Views

SIZE = 92  # 100 bytes with its seal


def record(number):
    return np.random.default_rng(number).integers(256, size=SIZE, dtype=np.uint8)


def read(records, slot):
    into = np.empty(SIZE, np.uint8)
    return into if records.read(slot, into) else None


@given(written=st.sets(st.integers(0, 9)), damage=st.integers(0, 999), cut=st.integers(0, 1000))
def test_a_record_is_what_was_written_or_missing(tmp_path_factory, written, damage, cut):
    records = Cache(tmp_path_factory.mktemp("cache"), 1).open("key", 10, SIZE)
    for slot in written:
        records.write(slot, record(slot))
    content = bytearray(records.path.read_bytes())
    content[damage] ^= 0x10
    records.path.write_bytes(content[:cut])
    for slot in range(10):
        whole = slot in written and slot != damage // 100 and 100 * (slot + 1) <= cut
        assert np.array_equal(read(records, slot), record(slot) if whole else None)


@given(st.lists(st.lists(st.integers(1, 40), min_size=1, max_size=4), min_size=1, max_size=6))
def test_runs_together_keep_to_the_budget_and_never_evict_their_own_files(tmp_path_factory, runs):
    folder = tmp_path_factory.mktemp("cache")
    for counts in runs:
        cache = Cache(folder, 3000e-9)
        opened = [cache.open("key", count, SIZE) for count in counts]
        assert all(records.path.exists() for records in opened if records.path)
        assert bool(opened[0].path) == (counts[0] <= 30)
        assert sum(file.stat().st_size for file in folder.rglob("*.records")) <= 3000


def test_the_file_unused_for_longest_goes_first_and_its_user_carries_on(tmp_path):
    first, second = (Cache(tmp_path, 2500e-9).open(key, 10, SIZE) for key in "ab")
    for records, age in ((first, 1), (second, 2)):
        records.write(0, record(0))
        os.utime(records.path, (age, age))
    Cache(tmp_path, 2500e-9).open("a", 10, SIZE)
    Cache(tmp_path, 2500e-9).open("c", 10, SIZE)
    second.write(1, record(1))
    assert read(first, 0) is not None and read(second, 0) is None and not second.path.exists()


@given(st.lists(st.sampled_from([0.25, 1, 3, 8]), min_size=2, max_size=30), st.integers(1, 4))
def test_rows_go_round_views_of_their_own_in_proportion_to_their_draws(weights, each):
    draws = np.array(weights) / np.mean(weights)
    views = Views(np.arange(len(draws)) * -7, np.ones(len(draws), bool), each, draws)
    sampler, used = StepSampler(len(draws), 4, draws=draws), [[] for _ in draws]
    for epoch in range(2 * each):
        sampler.set_epoch(epoch)
        for part in sampler:
            for row, visit in zip(part.step_rows, part.visits, strict=True):
                used[row].append(views.slot(row, visit))
    assert np.allclose(views.counts, each * draws, atol=1) and sum(views.counts) == views.total
    assert sum(len(set(own)) for own in used) == len({slot for own in used for slot in own})
    for own, count, expected in zip(used, views.counts, draws, strict=True):
        assert len(set(own)) >= 0.75 * count or expected < 2
        assert len(set(weights)) > 1 or own == [own[0] + epoch % each for epoch in range(2 * each)]
