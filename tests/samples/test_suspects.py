"""A replay names the sample that explains a shape or dtype error, and says how it differs."""

import re
from pathlib import Path

import pytest
from product import DEVICES

HERE = Path(__file__).parent
SCENARIOS = "suspects.py"
WITHOUT_SUSPECTS = re.findall(r"@scenario\ndef (none_\w+)", (HERE / SCENARIOS).read_text())
GREY = "sample has shape [1, 8, 8]; the others have [3, 8, 8]"
DIFFERENCES = {
    "grey_image": GREY,
    "grey_image_in_a_worker": GREY,
    "grey_image_alone": GREY,
    "short_clip": "sample has shape [1, 7]; the others have [1, 40 to 55]",
    "float_label": "sample[1] is float; the others are int",
    "missing_label": 'sample["y"] is None; the others are int',
}


@pytest.mark.parametrize("name", DIFFERENCES)
@pytest.mark.parametrize("device", DEVICES)
def test_the_odd_sample(product, scenarios, device, name):
    failure = product.failure(scenarios(device)[name])
    assert (failure["suspects"], failure["samples"]) == ([13], None)
    assert failure["descriptions"][0]["difference"] == DIFFERENCES[name]


@pytest.mark.parametrize(
    ("name", "suspects", "all_grey", "by_majority"),
    [
        ("most_of_a_batch", [12, 13, 14], [12, 13, 14], False),
        ("most_of_the_first_batch", [0, 1, 2], [0, 1, 2], True),
        ("most_of_the_dataset", [5, 6, 7], list(range(5, 24)), False),
        ("a_whole_batch", [0, 1, 2, 3], [0, 1, 2, 3], False),
        ("most_of_an_iterable_datasets_batch", [0, 1, 2], [0, 1, 2], True),
    ],
)
def test_the_wrong_samples_need_not_be_few(
    product, scenarios, name, suspects, all_grey, by_majority
):
    capture = scenarios()[name]
    failure = product.failure(capture)
    assert (failure["suspects"], failure["by_majority"]) == (suspects, by_majority)
    assert suspects + failure["others"]["samples"] == all_grey
    text = product.run("torchrepro", "replay", capture).stdout
    assert ("check which kind it needs" in text) == by_majority
    scan = product.scan(capture, "python", HERE / SCENARIOS, "cpu", name)
    assert (scan["samples"], scan["by_majority"]) == (all_grey, by_majority)


def test_a_sample_that_cannot_be_read(product, scenarios):
    failure = product.failure(scenarios()["broken_file"])
    assert (failure["suspects"], failure["op"], failure["phase"]) == ([13], None, "input")
    (sample,) = failure["descriptions"]
    assert sample["files"] == ["numbers/13.txt"]
    assert sample["error"] == "ValueError: could not convert string to float: 'n/a'"


@pytest.mark.parametrize("name", WITHOUT_SUSPECTS)
def test_no_suspect_without_evidence(product, scenarios, name):
    text = product.run("torchrepro", "replay", scenarios()[name]).stdout
    assert text.startswith("torchrepro: ")
    assert "RuntimeError: " in product.json("inspect", scenarios()[name])["facts"]["traceback"]
    assert "Suspect" not in text
    assert "torchrepro scan" not in text


@pytest.mark.parametrize("name", [*DIFFERENCES, "broken_file"])
def test_scan_finds_the_others(product, scenarios, name):
    result = product.scan(scenarios()[name], "python", HERE / SCENARIOS, "cpu", name)
    assert (result["samples"], result["scanned"], result["unchecked"]) == ([13, 22], 24, 0)


def test_loader_error_is_blamed_on_the_program_and_cannot_be_minimized(product, scenarios):
    capture = scenarios()["broken_file"]
    assert product.json("compare", capture)["verdict"] == "program"
    result = product.run("torchrepro", "minimize", capture, "-o", "min")
    assert result.returncode == 1
    assert not (product.folder / "min").exists()
