"""A sample is not blamed for a value that the collator or the training loop made."""

from pathlib import Path

import pytest
from product import DEVICES, line_of

HERE = Path(__file__).parent
SCENARIOS = "value_provenance.py"
# For each scenario: what produced the bad value, and the samples that are named.
EXPECTED = {
    "padding": ("padding", None),
    "left_padding": ("padding", None),
    "one_short_sample": ("padding", [13]),
    "short_one_of_two": ("padding", [13]),
    "bad_beside_padding": ("dataset", [13]),
    "padding_then_sorted": (None, None),
    "rolled": ("dataset", [13]),
    "flipped": ("dataset", [13]),
    "overwritten": ("collator", [4]),  # Sample 4's label decides what the collator writes.
    "shifted_by_the_collator": ("collator", [13]),
    "mask_token": ("collator", None),
    "bad_in_a_cut_row": ("dataset", [13]),
    "bad_in_a_shifted_row": ("collator", [13]),
    "bad_in_the_corner_of_a_large_crop": ("collator", [13]),
    "numpy_edit": ("edit", None),
    "numpy_edit_from_a_worker": ("edit", None),
    "numpy_read": ("dataset", [13]),
    "numpy_edit_beside": ("dataset", [13]),
    "edited_last_epoch": ("edit", None),
    "other_rows_edited": ("dataset", [13]),
}


def test_every_scenario_is_listed(scenarios):
    assert scenarios().keys() == EXPECTED.keys()


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize("device", DEVICES)
def test_what_produced_the_value(product, scenarios, device, name):
    failure = product.failure(scenarios(device)[name])
    assert (failure["value"], failure["origin"]["made_by"], failure["samples"]) == (
        9,
        *EXPECTED[name],
    )


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("one_short_sample", "Only dataset[13] is short enough to be padded"),
        ("numpy_edit", "edited after the DataLoader returned it"),
        ("edited_last_epoch", f"{SCENARIOS}:{line_of(HERE / SCENARIOS, '# corrupts')},"),
        ("numpy_read", "unchanged"),
        ("overwritten", "the batch passes without it. The collate function put it at [0]"),
    ],
)
def test_text_of_the_diagnosis(product, scenarios, name, words):
    text = product.run("torchrepro", "replay", scenarios()[name]).stdout
    assert words in text
    assert ("unchanged" in text) == (name == "numpy_read")
