"""Order, oversampling and augmentation."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stitchwork
from stitchwork.data.augment import Augment
from stitchwork.data.oversampling import expected_draws
from stitchwork.data.sampler import StepSampler
from stitchwork.images.preprocessing import Preprocessing
from stitchwork.training.prepare import prepare

PREPROCESSING = Preprocessing((24, 48), "stretch", "bicubic", (0.5,) * 3, (0.5,) * 3)
STILL = {"horizontal_flip": False, "vertical_flip": False, "crop": 1, "colour": 0}


def rows_of(parts):
    return [row for part in parts for row in part.step_rows[part.start : part.stop]]


@given(st.integers(1, 100), st.integers(1, 40), st.integers(1, 5), st.integers(1, 3), st.booleans())
def test_ranks_and_accumulation_only_share_out_the_same_steps(rows, batch_size, ranks, accumulate, shuffle):
    draws = np.ones(rows) if shuffle else None
    alone = list(StepSampler(rows, batch_size, draws=draws))
    assert sorted(rows_of(alone)) == list(range(rows))
    assert all(0 < len(part.step_rows) <= batch_size for part in alone)
    by_rank = [list(StepSampler(rows, batch_size, rank, ranks, accumulate, draws)) for rank in range(ranks)]
    for step, whole in enumerate(alone):
        parts = [own[step * accumulate + turn] for turn in range(accumulate) for own in by_rank]
        assert rows_of(parts) == list(whole.step_rows)


def test_epochs_differ_and_a_start_skips_only_in_its_own_epoch():
    whole, continued = (StepSampler(20, 5, draws=np.ones(20), start=start) for start in ((3, 0), (3, 2)))
    third = rows_of(whole)
    assert rows_of(continued) == third[10:]
    whole.set_epoch(4), continued.set_epoch(4)
    assert rows_of(continued) == rows_of(whole) != third


def test_oversampling_balances_one_task_and_leaves_unlabelled_rows_their_share():
    stratum = np.repeat([0, 1, 2, -1], [80, 8, 2, 10])
    sampler = StepSampler(100, 32, draws=expected_draws([stratum], 100, strength=1))
    drawn = np.bincount(rows_of(sampler), minlength=100)
    assert (np.abs(drawn - sampler.draws) < 1).all()
    assert np.bincount(stratum + 1, sampler.draws) == pytest.approx([10, 30, 30, 30])
    halfway = np.bincount(stratum + 1, expected_draws([stratum], 100, strength=0.5))
    assert halfway[2] / halfway[3] == pytest.approx(2)


def test_oversampling_several_tasks_lifts_the_rare_class_of_each():
    first, second = (np.arange(200) < 10).astype(int), (np.arange(200) >= 196).astype(int)
    draws = expected_draws([first, second], 200, strength=1)
    assert draws.sum() == pytest.approx(200)
    assert draws @ first > 50 and draws @ second > 50


def test_only_training_is_oversampled_and_augmented_and_each_draw_differently(config):
    data, _ = prepare(stitchwork.load_config(config, {"data": {"oversample": ["underlined", "marks"]}}))
    assert data.draws.max() > 1.2 and len(data.draws) == len(data.photos["train"])
    (part,) = StepSampler(2, 2, draws=np.array([2.0, 0.0]))  # one row, drawn twice
    once, again = data.photos["train"][part].images, data.photos["train"][part].images
    assert once.shape == (2, 3, 32, 32) and data.photos["train"].preprocessing.size == (38, 38)  # crops only shrink
    assert torch.equal(once, again) and not torch.equal(*once)
    assert torch.equal(*data.photos["val"][part].images)


@pytest.mark.parametrize(
    "change",
    [
        *({"horizontal_flip": True}, {"vertical_flip": True}, {"crop": 0.5}, {"rotate": 20}, {"colour": 0.3}),
        *({"hue": 0.1}, {"erase": 1}, {"policy": "randaugment"}, {"policy": "trivialaugment"}, {"policy": "augmix"}),
    ],
    ids=str,
)
def test_each_augmentation_changes_photos_and_keeps_their_form(change):
    torch.manual_seed(0)
    photo = torch.randint(256, (3, 24, 48), dtype=torch.uint8)
    assert torch.equal(Augment(**STILL).build(PREPROCESSING)(photo), photo)
    views = torch.stack([Augment(**STILL | change).build(PREPROCESSING)(photo) for _ in range(8)])
    assert views.shape[1:] == photo.shape and views.dtype == torch.uint8
    assert (views != photo).any()
