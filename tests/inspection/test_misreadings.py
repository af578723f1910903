"""Tables and calls that are easy to misread, or that could cost the user their labels."""

import pytest
import yaml
from tests.helpers import read_cells

import stitchwork
from stitchwork.errors import StitchworkError

ANIMALS = ["cat", "dog", "cow", "hen", "pig", "fox", "owl", "bee", "ant", "elk"]


def drafted(own_table, **columns):
    read_cells(own_table)[["image"]].assign(**columns).to_csv(own_table, index=False)
    return yaml.safe_load(stitchwork.init(own_table))["data"]


def test_a_mark_for_missing_never_swallows_another_tasks_class(own_table):
    data = drafted(own_table, disease=["None", "rust", "miner"] * 40, lesions=["None", "1", "2", "3", "7"] * 24)
    assert "missing" not in data and list(data["tasks"]) == ["disease"]


def test_a_kind_of_animal_is_a_label_and_a_numbered_animal_is_a_group(own_table):
    colours = ["red", "grey", "brown"] * 40
    assert drafted(own_table, animal=ANIMALS * 12, colour=colours)["tasks"]["animal"] == "Multiclass"
    assert drafted(own_table, animal=[f"A{n}" for n in range(10)] * 12, colour=colours)["group"] == "animal"


def test_a_title_as_wide_as_the_table_is_not_its_header(own_table):
    rows = read_cells(own_table)[["image"]].assign(label=["a", "b"] * 60)
    own_table.write_text("Project:,Leaves\n\n" + rows.to_csv(index=False))
    assert list(yaml.safe_load(stitchwork.init(own_table))["data"]["tasks"]) == ["label"]
    own_table.write_text(rows.to_csv(index=False, header=False).replace(".png", ""))
    with pytest.raises(StitchworkError, match="no header"):
        stitchwork.init(own_table)


def test_a_labels_share_counts_the_rows_to_which_no_label_applies(config, own_table):
    columns = {"frame": [1, 0, 0, 0] * 30, "dot": [1, 1, 0, 0] * 30, "split": ["train"] * 100 + ["val"] * 20}
    read_cells(own_table).assign(**columns).to_csv(own_table, index=False)
    shares = stitchwork.check(config, {"data": {"table": str(own_table)}}).classes["marks"]["share of train"]
    assert shares.to_dict() == {"dot": 0.5, "frame": 0.25}


def test_evenly_used_codes_are_classes_and_a_measured_amount_is_not(own_table):
    cover = [*range(15), *[3, 4, 5, 6, 7] * 21]
    data = drafted(own_table, target=[*range(20)] * 6, labels=[0, 1, 2] * 40, cover=cover)
    assert data["tasks"] == {"target": "Multiclass", "labels": "Multiclass", "cover": "Regression"}
