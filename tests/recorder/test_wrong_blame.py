"""An op, thread or module that is only near a failure is not blamed, and the real cause is."""

import pytest

SCENARIOS = "wrong_blame.py"


def explanation(product, capture):
    return product.run("torchrepro", "replay", capture).stdout


@pytest.mark.parametrize(
    "name",
    [
        "typo_before_raising_again",
        "typo_in_finally",
        "reraised_as_another_error",
        "raised_by_a_function_of_the_handler",
        "raised_again_from_a_thread",
        "unchecked_label_before_a_real_error",
    ],
)
def test_error_that_ends_the_job_is_blamed(product, scenarios, name):
    assert product.failure(scenarios()[name])["op"] == "aten::mm"


def test_error_that_was_handled_is_only_mentioned(product, scenarios):
    capture = scenarios()["typo_in_a_handler"]
    assert product.replay(capture, outcome="passed")["reported"] == "KeyError: 'skipped'"
    assert "Caught    The job was handling an earlier error, from mm" in explanation(
        product, capture
    )


@pytest.mark.parametrize(
    "name",
    [
        "caught_on_another_thread",
        "bad_index_caught_on_another_thread",
        "error_while_a_thread_is_in_an_op",
        "crash_while_a_thread_is_in_an_op",
    ],
)
def test_other_thread_is_not_blamed(product, scenarios, name):
    product.replay(scenarios()[name], outcome="passed")
    assert "Last op   cos at " in explanation(product, scenarios()[name])


@pytest.mark.parametrize(
    "name", ["module_at_the_address_of_a_freed_one", "module_that_moved_in_a_large_model"]
)
def test_module_has_its_present_name(product, scenarios, name):
    assert product.failure(scenarios()[name])["module"] == "tables.brands"


def test_operand_that_the_cpu_does_not_check(product, scenarios):
    failure = product.failure(scenarios()["unchecked_label"])
    assert (failure["value"], failure["limit"], failure["position"]) == (5, 4, [1, 1])
    assert "may have another cause" in explanation(product, scenarios()["unchecked_label"])
    padding = product.replay(scenarios()["unchecked_padding"], outcome="passed")
    assert padding["reported"] == "KeyError: 'loss'"


def test_outputs_that_grow_are_replayed(product, scenarios):
    result = product.replay(scenarios()["outputs_that_grow"], "--recompute")
    assert (result["failure"]["value"], result["ops_skipped"]) == (9, 0)


def test_statement_is_shown_whole_and_a_dtype_by_its_name(product, scenarios):
    capture = scenarios()["outputs_that_grow"]
    lines = [
        "F.embedding(",
        "    shifted,  # The largest is 9.",
        "    torch.zeros(9, 2, dtype=torch.float64),",
        ")",
    ]
    assert product.failure(capture)["source"].splitlines() == lines
    listing = product.run("torchrepro", "inspect", capture).stdout
    for text in (explanation(product, capture), listing):
        assert [line for line in lines if line + "\n" not in text] == []
    assert "zeros(size=[9, 2], dtype=float64, device=cpu" in listing


def test_thread_that_died_is_shown_at_a_later_exit(product, scenarios):
    assert product.failure(scenarios()["thread_dies_of_a_bad_index"])["value"] == 58
