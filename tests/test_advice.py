"""Advice is given only where the facts support it."""

import pytest

SCENARIOS = "advice.py"
# Each of these harms a job that it does not fit, so it may appear only where it is expected.
RISKY = ["shift them", "ignore_index", "Truncate", "give the table", "give the last layer"]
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
}


def test_every_scenario_is_listed(scenarios):
    assert scenarios().keys() == EXPECTED.keys()


@pytest.mark.parametrize("name", EXPECTED)
def test_advice(product, scenarios, name):
    advice = product.replay(scenarios()[name])["next"]
    assert [words for words in EXPECTED[name] if words not in advice] == []
    allowed = " ".join(EXPECTED[name])
    assert [words for words in RISKY if words in advice and words not in allowed] == []
