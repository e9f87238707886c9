"""Samples of torchvision, Hugging Face `datasets` and PyTorch Geometric are described and found."""

from pathlib import Path

import pytest

HERE = Path(__file__).parent
SCENARIOS = "data_libraries.py"


def test_image_folder(product, scenarios):
    text = product.run("torchrepro", "replay", scenarios()["images"]).stdout
    assert 'ImageFolder[13] = one/tmp/00.png, class "tmp"' in text


def test_image_folder_through_concatenation_and_subset(product, scenarios):
    text = product.run("torchrepro", "replay", scenarios()["images_joined"]).stdout
    assert 'ConcatDataset[7] = ImageFolder[13] = three/tmp/00.png, class "tmp"' in text


@pytest.mark.parametrize("name", ["table", "streamed_table"])
def test_hugging_face(product, scenarios, name):
    failure = product.failure(scenarios()[name])
    assert (failure["samples"], failure["field"]) == ([13], 'batch["label"]')
    (sample,) = failure["descriptions"]
    assert sample["class_name"] == "unrated"
    assert '"review 13"' in sample["fields"].values()


def test_graphs(product, scenarios):
    failure = product.failure(scenarios()["graphs"])
    assert (failure["samples"], failure["field"]) == ([13], "batch.edge_index")
    assert failure["descriptions"][0]["fields"]["sample.name"] == '"ring 13"'


@pytest.mark.parametrize("name", ["table", "streamed_table", "graphs"])
def test_scan(product, scenarios, name):
    result = product.scan(scenarios()[name], "python", HERE / SCENARIOS, "cpu", name)
    assert (result["samples"], result["scanned"], result["unchecked"]) == ([13, 22], 24, 0)
