"""The failing step is kept while the job runs more ops, and a survived error is not blamed."""

import signal

import pytest
from product import DEVICES, SUPPORT, line_of

SCENARIOS = "failure_then_more_ops.py"
RECORD_FLAGS = ["--memory", "32M"]
CULPRIT = (37, line_of(SUPPORT / "training.py", "# culprit"))
IMPORTS = "import sys\n\nfrom training import *\n"


def blamed(product, capture):
    failure = product.failure(capture)
    return failure["value"], failure["line"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "name",
    [
        "finally_evaluates",
        "handler_evaluates_and_exits",
        "exits_after_the_handler",
        "another_thread_trains_on",
        "same_thread_trains_on",
        "cleanup_fails_too",
        "after_many_survived_errors",
        "in_the_handler_for_ctrl_c",
        "ctrl_c_during_the_cleanup",
        "after_a_deep_recursion",
        "after_closing_all_descriptors",
    ],
)
def test_failure_is_kept(product, scenarios, name, device):
    assert blamed(product, scenarios(device)[name]) == CULPRIT


def test_files_that_reuse_the_recorders_descriptors_are_untouched(scenarios):
    folder = scenarios()["after_closing_all_descriptors"].parents[1]
    assert (folder / "untouched.txt").read_text() == "True\n"


def test_exit_that_names_no_error_is_not_said_to_follow_from_one(product, scenarios):
    def says_it_is_unsure(name):
        return (
            "may have another cause"
            in product.run("torchrepro", "replay", scenarios()[name]).stdout
        )

    assert says_it_is_unsure("exits_after_the_handler")
    assert not says_it_is_unsure("handler_evaluates_and_exits")


def test_step_of_an_error_that_no_op_raised_is_kept(product, scenarios):
    ops = product.json("inspect", scenarios()["non_op_error_and_finally"])["ops"]
    assert ops[-1]["op"] == "aten::nll_loss_forward"


@pytest.mark.parametrize(
    ("name", "exit_code"),
    [
        ("survived_then_exits", 3),
        ("survived_a_bad_shape_then_exits", 3),
        ("survived_then_same_message", 1),
        ("survived_then_crashes", -signal.SIGSEGV),
    ],
)
def test_survived_error_is_not_blamed(product, scenarios, name, exit_code):
    assert scenarios().exit_codes[name] == exit_code
    product.replay(scenarios()[name], outcome="passed")


def test_ctrl_c_after_a_survived_error_leaves_nothing(scenarios):
    # multiprocessing ends a child with 1 after a KeyboardInterrupt.
    assert scenarios().exit_codes["survived_then_ctrl_c"] == 1
    assert "survived_then_ctrl_c" not in scenarios()


def test_errors_that_were_printed_and_survived(product):
    code = """
import code, ctypes
try:
    1 / 0
except ZeroDivisionError:
    sys.excepthook(*sys.exc_info())
code.InteractiveInterpreter().runsource("{}['key']")
ctypes.pythonapi.PyRun_SimpleString(b"[][0]")  # C code prints the error, as a GUI's loop does.
train(bad_step=2)
"""
    result = product.record_code(IMPORTS + code)
    for name in ["ZeroDivisionError", "KeyError", "list index"]:
        assert name in result.stderr
    assert blamed(product, product.capture()) == CULPRIT


def test_interactive_prompt_captures_op_errors_but_not_typos(product):
    typed = IMPORTS + "train()\ntypo\ntrain(bad_step=1)\ntypo\ntrain(bad_step=2)\n"
    assert product.record("python", "-i", stdin=typed).returncode == 0
    assert [blamed(product, capture) for capture in product.captures()] == [CULPRIT] * 2


def test_failure_after_a_nan_that_was_caught(product):
    code = """
weight = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([weight])
for scale in [1, float("nan"), 1, float("nan"), 1]:
    optimizer.zero_grad()
    try:
        (weight * scale).sum().backward()
        optimizer.step()
    except FloatingPointError:
        pass
train(bad_step=2)
"""
    product.record_code(IMPORTS + code, flags=["--nan"])
    nan, label = product.captures()
    assert product.failure(nan)["step"] == 1
    assert (blamed(product, label), product.failure(label)["step"]) == (CULPRIT, 5)


def test_failure_after_a_sigint_that_was_handled(product):
    code = """
import signal, time
requests = []
signal.signal(signal.SIGINT, lambda *_: requests.append("save"))
print("ready", flush=True)
while not requests:
    time.sleep(0.01)
try:
    train(bad_step=0)
except IndexError:
    sys.exit(1)
"""
    (product.folder / "job.py").write_text(IMPORTS + code)
    with product.start("torchrepro", "record", "-o", "out", "--", "python", "job.py") as record:
        assert record.stdout.readline() == "ready\n"
        record.send_signal(signal.SIGINT)
        record.communicate()
    assert blamed(product, product.capture()) == CULPRIT


def test_op_with_more_arguments_than_a_segment_holds(product):
    code = "torch.stack([torch.zeros(2)] * 60_000 + [torch.zeros(3)])"
    result = product.record_code(IMPORTS + code)
    assert "warning" not in result.stderr
    assert product.failure(product.capture())["op"] == "aten::stack"
