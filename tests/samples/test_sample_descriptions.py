"""A diagnosis names the dataset, the field and the sample, and describes that sample."""

from pathlib import Path

import pytest
import torchrepro
from product import DEVICES, line_of, unpacked_trace

HERE = Path(__file__).parent
SCENARIOS = "sample_descriptions.py"
REVIEW = {
    'sample["id"]': '"r-513"',
    'sample["text"]': '"hunter2 wrote review 13"',
    'sample["labels"]': "9",
}


def text_of(product, capture):
    return product.run("torchrepro", "replay", capture).stdout


@pytest.mark.parametrize("name", ["texts", "workers", "subset", "second_loader"])
@pytest.mark.parametrize("device", DEVICES)
def test_dataset_field_and_short_values(product, scenarios, device, name):
    failure = product.failure(scenarios(device)[name])
    assert (failure["dataset"], failure["field"]) == ("Reviews", 'batch["labels"]')
    assert failure["samples"] == [13]
    assert [(one["index"], one["fields"]) for one in failure["descriptions"]] == [(13, REVIEW)]


def test_the_loader_is_the_one_that_fed_the_failure(product, scenarios):
    line = line_of(HERE / SCENARIOS, "validation = ")
    assert product.failure(scenarios()["second_loader"])["loader"]["line"] == line
    text = text_of(product, scenarios()["second_loader"])
    assert f"sample_descriptions.py:{line}  validation = DataLoader(Reviews(), 4)" in text
    assert 'Reviews[13], row 1 of batch["labels"]' in text
    assert "Healthy" not in text


def test_a_concatenation_names_its_part(product, scenarios):
    failure = product.failure(scenarios()["concatenated"])
    assert (failure["dataset"], failure["samples"]) == ("ConcatDataset", [21])
    assert failure["descriptions"][0]["part"] == "Reviews[13]"


def test_the_files_that_the_sample_read(product, scenarios):
    assert product.failure(scenarios()["file"])["descriptions"][0]["files"] == ["arrays/013.npy"]
    assert product.failure(scenarios()["texts"])["descriptions"][0]["files"] == []


def test_a_text_that_the_sample_was_made_from(product, scenarios):
    text = text_of(product, scenarios()["text_that_is_not_returned"])
    assert 'sentence = "hunter2 wrote review 13"' in text


def test_text_is_cut_short_and_has_no_control_characters(product, scenarios):
    text = text_of(product, scenarios()["unprintable"])
    assert "{} %s caf\xe9 long" in text
    assert "END" not in text
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("name", ["iterable", "iterable_with_workers"])
def test_items_of_an_iterable_dataset_are_counted(product, scenarios, name):
    failure = product.failure(scenarios()[name])
    assert (failure["dataset"], failure["samples"]) == ("ReviewIterable", [13])
    assert failure["descriptions"][0]["fields"] == REVIEW
    assert "item 13 of ReviewIterable" in text_of(product, scenarios()[name])


def test_iterable_dataset_that_changes_between_passes_is_not_described(product, scenarios):
    failure = product.failure(scenarios()["iterable_that_changes"])
    assert (failure["samples"], failure["descriptions"]) == ([13], None)


def test_sample_that_is_valid_when_fetched_again_is_reported_as_such(product, scenarios):
    assert product.failure(scenarios()["random_label"])["descriptions"][0]["passed_again"]
    assert "it does not have the defect" in text_of(product, scenarios()["random_label"])
    assert not product.failure(scenarios()["texts"])["descriptions"][0]["passed_again"]


@pytest.mark.parametrize("name", ["packed", "batch_object", "padded_to_the_longest"])
@pytest.mark.parametrize("device", DEVICES)
def test_a_sample_is_named_whatever_the_collator_makes(product, scenarios, device, name):
    assert product.failure(scenarios(device)[name])["samples"] == [13]


@pytest.mark.parametrize("name", ["batch_object", "named_tuple"])
def test_a_field_of_an_object(product, scenarios, name):
    assert product.failure(scenarios()[name])["field"] == "batch.targets"


@pytest.mark.parametrize(
    "name", ["packed_with_a_bad_separator", "too_long_only_together", "made_by_the_loop"]
)
def test_no_sample_is_named_unless_it_fails_alone(product, scenarios, name):
    failure = product.failure(scenarios()[name])
    assert (failure["samples"], failure["suspects"], failure["descriptions"]) == (None, None, None)
    assert "torchrepro scan" not in text_of(product, scenarios()[name])


def test_python_has_the_fields(scenarios):
    labels = torchrepro.load(scenarios()["texts"]).batch[-1]
    assert (labels.field, labels.dataset) == ('batch["labels"]', "Reviews")
    failure = torchrepro.replay(scenarios()["texts"]).failure
    assert (failure.dataset, failure.descriptions[0]["fields"]) == ("Reviews", REVIEW)


@pytest.mark.parametrize(
    ("name", "secrets"),
    [("texts", ["hunter2", "r-513", "Reviews"]), ("file", ["013.npy", "Arrays"])],
)
def test_minimize_writes_nothing_of_the_sample(product, scenarios, name, secrets):
    before = text_of(product, scenarios()[name])
    assert all(secret in before for secret in secrets)
    result = product.run("torchrepro", "minimize", scenarios()[name], "-o", "min")
    assert result.returncode == 0, result.stderr
    written = [file.read_bytes() for file in (product.folder / "min").iterdir()]
    written.append(unpacked_trace(product.folder / "min" / "min.repro"))
    assert secrets[0].encode() in unpacked_trace(scenarios()[name])
    for secret in secrets:
        assert secret not in result.stdout + result.stderr
        assert not any(secret.encode() in content for content in written)
