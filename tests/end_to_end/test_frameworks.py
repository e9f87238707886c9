"""Steps, lines and samples are found under real frameworks. The first run downloads distilgpt2."""

from pathlib import Path

import pytest
from product import DEVICES_WITH_GPU, GPU_OUTPUT, line_of

HERE = Path(__file__).parent
SCENARIOS = "frameworks.py"


@pytest.mark.parametrize(
    ("name", "step", "value", "line", "module"),
    [
        ("trainer", 3, 50257, "# trainer", "model.transformer.wte"),
        ("generate", 0, 50257, "# generate", "model.transformer.wte"),
        ("trainer_mixed_precision", 3, 5, "# classifier", "model"),
        ("trainer_evaluation", 5, 5, "# classifier", "model"),
        ("accelerate", 3, 5, "# classifier", "model"),
        ("exits_by_itself", 3, 5, "# classifier", "model"),
        ("lightning_training", 3, 5, "# classifier", "model.classifier"),
        ("lightning_mixed_precision", 3, 5, "# classifier", "model.classifier"),
        ("lightning_validation", 6, 5, "# classifier", "model.classifier"),
    ],
)
@pytest.mark.parametrize("device", DEVICES_WITH_GPU)
def test_fault(product, scenarios, device, name, step, value, line, module):
    if GPU_OUTPUT and name in ("trainer", "generate"):
        pytest.skip("needs distilgpt2, and `make test-gpu` uses no network")
    failure = product.failure(scenarios(device)[name])
    assert (failure["step"], failure["value"], failure["samples"]) == (step, value, [13])
    assert (failure["line"], failure["module"]) == (line_of(HERE / SCENARIOS, line), module)


@pytest.mark.parametrize("device", DEVICES_WITH_GPU)
def test_nan_that_trainer_hides(product, scenarios, device):
    result = product.replay(scenarios(device)["trainer_nan"])
    failure, losses = result["failure"], result["losses"]
    assert (failure["step"], failure["phase"], failure["samples"]) == (3, "input", [13])
    assert [loss["samples"] for loss in losses] == [[i, i + 1] for i in range(0, 14, 2)]
    assert losses[0]["learning_rate"] == 5e-5
