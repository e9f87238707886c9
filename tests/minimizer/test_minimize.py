"""`minimize` shrinks each failure, and its exported programs fail as the job did."""

import os
import pty
import signal

import pytest
import torch
import torchrepro
from product import BUILD, CORPUS

SCENARIOS = "shrinkable.py"


def minimize(product, capture, *flags):
    result = product.json("minimize", capture, "-o", "min", *flags)
    assert result["script_confirmed"]
    return result, (product.folder / "min" / "repro.py").read_text()


def test_only_the_bad_value_and_its_bound_are_left(product, scenarios):
    result, script = minimize(product, scenarios()["private_data"])
    assert script.splitlines()[3:] == [
        "input = torch.zeros(1, 300)",
        "target = torch.tensor([301])",
        'torch.nn.functional.nll_loss(input, target, reduction="sum")',
    ]
    assert result["real_values"] == ["target (1 value)"]
    held = product.json("inspect", "min/min.repro")
    # The capture holds one float, which fills the input, and the label.
    assert held["saved_bytes"] == 4 + 8
    for text in [str(held), *(path.read_text() for path in product.folder.glob("min/re*"))]:
        for private in ["0.731", "217", str(CORPUS.parent), str(product.folder.parent)]:
            assert private not in text
    tensors = torchrepro.load(product.folder / "min" / "min.repro").ops[0].inputs()
    assert (tensors["self"].count_nonzero(), tensors["weight"]) == (0, None)
    report = (product.folder / "min" / "report.md").read_text()
    assert "| cpu | fails |\n" in report
    assert f"PyTorch version: {torch.__version__}\n" in report
    assert "Libc version: glibc-" in report


@pytest.mark.parametrize(
    ("name", "most_elements", "line"),
    [
        ("index_list", 7, "input[:, indices]"),
        ("list_of_tensors", 2, "torch.cat([tensors, tensors_2])"),
        ("layout_matters", 4, "as_strided([2, 2], [1, 20]"),
        ("not_a_number", 1, "torch.tensor([[torch.nan]], dtype=torch.float64)"),
    ],
)
def test_script(product, scenarios, name, most_elements, line):
    result, script = minimize(product, scenarios()[name])
    assert result["elements"] <= most_elements
    assert line in script


@pytest.mark.parametrize(
    ("name", "elements"),
    [
        ("source_too_short", 4),
        ("source_too_short_for_a_broadcast_mask", 4),
        ("values_for_a_mask", 4),
        ("bad_index_beside_a_mask", 6),
        ("repeats_and_their_total", 1),
        ("split_sizes", 1),
        ("offset_past_the_end", 4),
        ("label_among_joined_targets", 5),
        ("dtype_behind_lengths", 2),
    ],
)
def test_sizes_that_depend_on_a_count_shrink_together(product, scenarios, name, elements):
    assert product.json("minimize", scenarios()[name], "-o", "min")["elements"] == elements


@pytest.mark.parametrize("name", ["private_data", "list_of_tensors"])
def test_fault_of_the_program_is_not_reported_as_a_bug(product, scenarios, name):
    minimize(product, scenarios()[name])
    report = (product.folder / "min" / "report.md").read_text()
    assert report.startswith("### What went wrong\n")
    assert "not a bug in PyTorch" in report


@pytest.mark.parametrize("name", ["private_data", "deterministic"])
def test_script_is_confirmed_whatever_torch_imports(product, scenarios, name):
    """torch imports dill if it is there, and dill opens /dev/null for writing."""
    capture = scenarios()[name]
    (product.folder / "dill.py").write_text(
        "open('/dev/null', 'w').close()\nopen('imported', 'w').close()\n"
        "def extend(use_dill=True): pass\n"
    )
    product.env["PYTHONPATH"] = str(product.folder)
    minimize(product, capture)
    assert (product.folder / "imported").exists()


def test_script_is_confined_once_torch_is_imported(product, scenarios):
    capture = scenarios()["private_data"]
    (product.folder / "dill.py").write_text(
        "import atexit\natexit.register(open, 'written', 'w')\ndef extend(use_dill=True): pass\n"
    )
    product.env["PYTHONPATH"] = str(product.folder)
    minimize(product, capture)
    assert not (product.folder / "written").exists()
    product.run("python", "min/repro.py")
    assert (product.folder / "written").exists()


def test_text_of_a_capture_does_not_become_code(product, scenarios):
    _, script = minimize(product, scenarios()["hostile_text"])
    assert len(script.splitlines()) == 5
    assert "import os" not in script
    assert product.run("python", "min/repro.py").stdout == ""


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("private_data", "Target 301 is out of bounds"),
        ("index_list", "index -9 is out of bounds"),
        ("hostile_text", "the_assertion_failed"),
        ("source_too_short", "Number of elements of source < number of ones"),
    ],
)
def test_cpp_program_compiles_and_fails(product, scenarios, name, message):
    minimize(product, scenarios()[name])
    assert message in product.run_cpp("min/repro.cpp").stderr


def test_failure_that_only_the_device_has(product):
    product.use("cuda").env["SIMCUDA_BROKEN"] = "convolution_backward:64"
    assert product.record("python", CORPUS / "healthy_conv3d_lstm.py", "cuda").returncode == 1
    assert product.failure(product.capture())["op"] == "aten::convolution_backward"
    product.replay(product.capture(), "--mode", "cpu", outcome="passed")
    assert product.json("minimize", product.capture(), exits=1)["ops"] is None

    result, script = minimize(product, product.capture(), "--mode", "blocking")
    assert result["ops"] == 1
    assert result["elements"] < 300
    assert 'device="cuda"' in script
    assert (product.folder / "min" / "report.md").read_text().startswith("### Describe the bug\n")
    # The gradient must keep the shape of the output, although the kernel does not check that.
    gradient, image, weight = (
        tensor["shape"] for tensor in product.json("inspect", "min/min.repro")["ops"][0]["inputs"]
    )
    assert gradient == [
        image[0],
        weight[0],
        *(n + 4 - k + 1 for n, k in zip(image[2:], weight[2:])),
    ]
    assert (
        product.failure("min/min.repro", "--mode", "blocking")["op"] == "aten::convolution_backward"
    )


def test_failure_that_takes_two_ops(product, scenarios):
    load = ["--load", BUILD / "libcustom_ops.so"]
    result = product.json("minimize", scenarios()["two_calls"], "-o", "min", *load)
    ops = product.json("inspect", "min/min.repro")["ops"]
    assert [op["op"] for op in ops] == ["faulty::arm", "faulty::fire"]
    assert [op["inputs"][0]["shape"] for op in ops] == [[3, 1], [3, 1]]
    assert result["real_values"] == []


def test_ctrl_c_keeps_the_best_so_far_and_a_terminal_shows_progress(product, scenarios):
    controller, terminal = pty.openpty()
    command = ["torchrepro", "minimize", scenarios()["many_tries"], "-o", "min"]
    with product.start(*command, stderr=terminal) as process:
        shown = b""
        while b"try 2" not in shown:
            shown += os.read(controller, 100)
        process.send_signal(signal.SIGINT)
        os.close(terminal)
        out = process.communicate()[0]
    assert b"] 1 op, " in shown
    assert (process.returncode, "and then stopped early" in out) == (0, True)
    assert product.failure("min/min.repro")["op"] == "aten::cat"
