"""Steps, lines and samples under the real frameworks. It downloads distilgpt2 once."""

import pytest
from product import PROGRAMS, line_of

SCENARIOS = "frameworks.py"


@pytest.mark.parametrize(
    ("name", "step", "value", "line", "module"),
    [
        ("trainer", 3, 50257, "# trainer", "model.transformer.wte"),
        ("generate", 0, 50257, "# generate", "model.transformer.wte"),
        ("trainer_evaluation", 5, 5, "# classifier", "model"),
        ("accelerate", 3, 5, "# classifier", "model"),
        ("exits_by_itself", 3, 5, "# classifier", "model"),
        ("lightning_training", 3, 5, "# classifier", "model.classifier"),
        ("lightning_validation", 6, 5, "# classifier", "model.classifier"),
    ],
)
def test_fault(product, scenarios, name, step, value, line, module):
    failure = product.failure(scenarios()[name])
    assert (failure["step"], failure["value"], failure["samples"]) == (step, value, [13])
    assert (failure["line"], failure["module"]) == (line_of(PROGRAMS / SCENARIOS, line), module)
