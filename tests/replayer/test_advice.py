"""Advice is given only where the facts support it."""

from pathlib import Path

import pytest
from product import Product

HERE = Path(__file__).parent
SCENARIOS = "advice.py"
# Each of these pieces of advice harms a job that it does not fit, so it may appear only where a
# test expects it.
RISKY = [
    "shift them",
    "ignore_index",
    "Truncate",
    "give the table",
    "give the last layer",
    "wraps",
    "real id",
    "sigmoid",
    "identity",
    "NaN or an inf",
    "epsilon",
    "Clamp",
    "checkpoint",
    "smaller batch",
    "in float32",
]
EXPECTED = {
    "from_one": ["Print the smallest label", "If they count from 1, shift them"],
    "stray_class": ["do not shift", "give the last layer 5 outputs"],
    "zero_came_earlier": ["Print the smallest label", "shift them", "4 is an extra class"],
    "sorted_classes": ["Print the smallest label", "shift them", "4 is an extra class"],
    "more_classes": ["go up to 6", "give the last layer at least 7"],
    "far_label": ["where this label comes from"],
    "ignore_marker": ["ignore_index=-1"],
    "signed_labels": ["map them to 0 and 1"],
    "void_pixels": ["ignore_index=255"],
    "mask_of_255": ["divide the mask by 255"],
    "shifted_by_the_loop": ["Check the ops above"],
    "nan_as_a_label": ["a NaN or an inf becomes"],
    "added_token": ["give the table 51 rows."],
    "foreign_vocabulary": ["the vocabulary that this table was sized for"],
    "positions_from_the_batch": ["Truncate sequences to 8,"],
    "one_position_at_a_time": ["Truncate sequences,"],
    "months": ["count from 1, give the table 13 rows."],
    "months_of_windows": ["count from 1, give the table 13 rows."],
    "end_token_without_a_class": ["Look for 8 in the collate function"],
    "constant_id": ["give the table 9 rows."],
    "padding_without_a_row": ["Pad with an id below 8", "give the table 9 rows."],
    "int16_ids": ["-28619 is what the valid 36917 wraps to in int16"],
    "int8_labels": ["-73 is what the valid 183 wraps to in int8"],
    "int32_ids": ["2147483653 wraps to in int32"],
    "marker_in_a_large_table": ["If -100 marks padding", "real id"],
    "negative_id_in_a_small_table": [],
    "negative_id_beside_wide_ones": [],
    "three_signed_labels": ["If the classes count from -1, add 1", "ignore_index=-1"],
    "five_signed_labels": ["where this label comes from"],
    "largest_integer_as_a_marker": ["where this label comes from"],
    "logits": ["apply a sigmoid"],
    "rounded_probability": ["Clamp it to 0 to 1"],
    "singular_matrix": ["multiple of the identity"],
    "matrix_of_nans": [],
}
EXPECTED_FOR_NANS = {
    "mean_of_ignored_labels": ["No label in this batch counts"],
    "sum_of_ignored_labels": ["No label in this batch counts"],
    "row_with_an_empty_mask": ["The mask of this row is empty"],
    "division_in_a_package": ["An installed package calls this op"],
    "division_by_zero": ["Keep the divisor away from 0: add a small epsilon"],
    "mean_over_an_empty_mask": ["a mask that selects nothing"],
    "logarithm_of_zero": ["Keep its argument above 0: add a small epsilon"],
    "logarithm_of_a_negative_number": ["too far outside"],
    "cosine_rounded_past_one": ["Clamp its argument"],
    "cosine_that_is_not_normalized": ["too far outside"],
    "slope_of_a_root": ["Add a small epsilon inside it"],
    "exp_too_large_for_float16": ["Do this in float32"],
    "exp_too_large_for_float32": ["why its argument is so large"],
    "weight_loaded_bad": ["Check the checkpoint"],
    "weight_corrupted_earlier": ["torchrepro record --nan -- "],
}
EXPECTED_FOR_MEMORY = {
    "graphs_are_kept": ["made by earlier steps and is still held"],
    "one_batch_is_too_large": ["use a smaller batch"],
    "loop_with_no_steps": [],
}


def test_every_scenario_is_listed(scenarios):
    assert scenarios().keys() == EXPECTED.keys()


def check_advice(result, expected):
    advice = result["next"] or ""
    assert bool(advice) == bool(expected), advice
    assert [words for words in expected if words not in advice] == [], advice
    allowed = " ".join(expected)
    assert [words for words in RISKY if words in advice and words not in allowed] == []


@pytest.mark.parametrize("name", EXPECTED)
def test_advice(product, scenarios, name):
    check_advice(product.replay(scenarios()[name]), EXPECTED[name])


@pytest.fixture(scope="module")
def nans(tmp_path_factory):
    return Product(tmp_path_factory.mktemp("nans")).record_scenarios(HERE / "nan_advice.py")


@pytest.mark.parametrize("name", EXPECTED_FOR_NANS)
def test_advice_for_a_nan(product, nans, name):
    check_advice(product.replay(nans[name]), EXPECTED_FOR_NANS[name])


@pytest.fixture(scope="module")
def full_devices(tmp_path_factory):
    product = Product(tmp_path_factory.mktemp("memory"), "cuda")
    product.env["SIMCUDA_MEGABYTES"] = "96"
    return product.record_scenarios(HERE / "full_device.py")


@pytest.mark.parametrize("name", EXPECTED_FOR_MEMORY)
def test_advice_for_a_full_device(product, full_devices, name):
    result = product.json("compare", full_devices[name])
    assert result["verdict"] == "memory"
    check_advice(result, EXPECTED_FOR_MEMORY[name])
