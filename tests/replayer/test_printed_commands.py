"""Each command that a diagnosis suggests runs, and adds something to the diagnosis."""

import re
import shlex
from pathlib import Path

import pytest
from product import CORPUS

HERE = Path(__file__).parent
COMMAND = re.compile(
    r"`((?:torchrepro )?(?:record|replay|compare|scan|minimize)\b[^`]*)`|  (torchrepro \w+ .*)"
)
NAMES_AN_OP = re.compile(r"^  (Op |First NaN) ", re.MULTILINE)


def scenario(program, name, device="cpu"):
    return device, [HERE / program, device, name]


# For each failure: the device, the program and its arguments, the flags for `record`, and simcuda's
# variables.
FAILURES = {
    "bad_label": ("cuda", [CORPUS / "label_equals_class_count.py", "cuda"], [], {}),
    "nan_in_an_operand": ("cpu", [CORPUS / "generate_multinomial.py", "cpu"], [], {}),
    "nan_in_a_large_model": (*scenario("../recorder/losses.py", "large_model"), [], {}),
    "nan_in_an_old_weight": (*scenario("nan_advice.py", "weight_corrupted_earlier"), [], {}),
    "nan_under_the_flag": (*scenario("nans.py", "large_in_backward"), ["--nan"], {}),
    "forgotten_device": (*scenario("device_mistakes.py", "forgotten_mask", "cuda"), [], {}),
    "full_device": (
        *scenario("full_device.py", "graphs_are_kept", "cuda"),
        [],
        {"SIMCUDA_MEGABYTES": "96"},
    ),
    "wrong_kernel": (
        *scenario("device_mistakes.py", "wrong_argmax", "cuda"),
        [],
        {"SIMCUDA_WRONG": "argmax:200"},
    ),
    "broken_kernel": (
        "cuda",
        [CORPUS / "healthy_conv3d_lstm.py", "cuda"],
        [],
        {"SIMCUDA_BROKEN": "convolution_backward:64"},
    ),
}


def commands_in(text):
    """Returns each command in the text, as a tuple of its words after `torchrepro`.

    A command in backticks names no capture and no job, which the caller must add.
    """
    found = (shlex.split(quoted or whole) for quoted, whole in COMMAND.findall(text))
    return {tuple(word for word in words if word != "torchrepro") for words in found}


def diagnosis_in(result):
    return result.stderr[result.stderr.index("torchrepro: ") :]


def check_new_recording(product, words, job, first):
    """Runs a suggested `record` command, and checks that its diagnosis improves on `first`.

    A whole command must name an op under a new headline. Suggested flags must leave nothing
    unsaved.
    """
    flags = words[1 : words.index("--")] if "--" in words else words[1:]
    job = words[words.index("--") + 1 :] if "--" in words else job
    again = diagnosis_in(product.run("torchrepro", "record", "-o", "again", *flags, "--", *job))
    assert words not in commands_in(again)
    if "--" in words:
        assert NAMES_AN_OP.search(again)
        assert again.splitlines()[0] != first.splitlines()[0]
    else:
        assert "  Unsaved " not in again


@pytest.mark.parametrize("name", FAILURES)
def test_every_printed_command_adds_something(product, name):
    device, arguments, flags, env = FAILURES[name]
    product.use(device).env.update(env)
    job = ["python", *arguments]
    first = diagnosis_in(product.record(*job, flags=flags))
    capture = product.captures()[0].relative_to(product.folder)
    replayed = product.run("torchrepro", "replay", capture).stdout
    assert ("replay",) not in commands_in(replayed)
    for text in (first, replayed):
        assert not (NAMES_AN_OP.search(text) and "To find the op" in text)

    commands = commands_in(first) | commands_in(replayed)
    # The advice for a full device is a change to the code, and names no command.
    assert bool(commands) == (name != "full_device"), first
    for words in commands:
        if words[0] == "record":
            check_new_recording(product, words, job, first)
            continue
        given = [] if any(word.endswith(".repro") for word in words) else [capture]
        result = product.run("torchrepro", words[0], *given, *words[1:])
        assert result.returncode in {"replay": (0, 1), "scan": (1,)}.get(words[0], (0,)), words
        assert words not in commands_in(result.stdout)
        if "blocking" in words and words[0] == "replay":
            assert NAMES_AN_OP.search(result.stdout)
