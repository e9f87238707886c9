"""Whole jobs under torch.compile stay as they were, and the compiler is blamed if it failed."""

import json
from pathlib import Path

import pytest
from product import INDUCTOR_DEVICES, line_of

HERE = Path(__file__).parent
PROGRAM = HERE / "compiled.py"


def record(product, job, flags=()):
    return product.record("python", PROGRAM, job, product.device, flags=flags)


@pytest.mark.parametrize("device", INDUCTOR_DEVICES)
def test_job_stays_as_it_was_and_a_warm_cache_is_enough(product, device):
    plain = product.use(device).run("python", PROGRAM, "healthy", device).stdout
    assert json.loads(plain)["graphs"] == 2
    recorded = record(product, "healthy")
    assert recorded.stdout == plain
    assert "cache misses: 0" in recorded.stderr

    record(product, "bad_token")
    failure = product.failure(product.capture())
    assert (failure["op"], failure["value"], failure["samples"]) == ("aten::embedding", 9, [13])
    assert (failure["line"], failure["inside"]) == (line_of(PROGRAM, "# region"), "compiled")


def test_lines_come_from_this_run_and_not_from_the_cache(product):
    product.compile_without_vectors().env["TORCHINDUCTOR_CACHE_DIR"] = str(product.folder / "cache")

    def blamed(name, text):
        (product.folder / name).write_text(text)
        result = product.record("python", name)
        (capture,) = product.captures()
        failure = product.failure(capture)
        capture.unlink()
        assert failure["file"].endswith(name)
        return failure["source"], failure["line"], "cache hits: 1" in result.stdout

    job = (HERE / "cached_graph.py").read_text()
    source, line, _ = blamed("job.py", job)
    assert (source, job.splitlines()[line].strip()) == ("index = table[index]", "return index + 1")
    # The first of the two equal lines is now where the second was.
    assert blamed("job.py", "\n" + job) == (source, line + 1, True)
    assert blamed("other.py", "\n\n\n" + job) == (source, line + 3, True)
    # A line that was reworded cannot be found again, so the call of the compiled code is named.
    source, _, is_cached = blamed("job.py", job.replace("= table[index]", "= table[index]  # new"))
    assert ("# calls" in source, is_cached) == (True, True)


def test_eager_flag_keeps_the_names_of_the_weights(product):
    answer = json.loads(record(product, "healthy", ["--eager"]).stdout)
    assert (answer["graphs"], answer["keys"]) == (0, ["_orig_mod.0.weight"])


def test_fault_after_the_region_is_not_inside_it(product):
    record(product, "bad_label")
    failure = product.failure(product.capture())
    assert (failure["step"], failure["value"], failure["samples"]) == (3, 9, [13])
    assert (failure["line"], failure["inside"]) == (line_of(PROGRAM, "# loss"), None)
    assert product.json("compare", product.capture())["compiled"] is None


@pytest.mark.parametrize(
    ("name", "position", "writer"),
    [("overwritten", [1], "aten::add"), ("by_triton", [0], "the Triton kernel put")],
)
def test_what_they_write_is_never_stale(product, name, position, writer):
    if name == "by_triton":
        pytest.importorskip("triton")
    report = record(product, name).stderr
    assert ("the Triton kernel put" in report) == (name == "by_triton")
    assert "torchrepro::" not in report
    failure = product.failure(product.capture(), "--recompute")
    assert (failure["value"], failure["position"]) == (8, position)
    assert failure["origin"]["changed_by"][1]["op"] == writer


@pytest.mark.parametrize("device", INDUCTOR_DEVICES)
def test_nan_is_followed_into_a_region_past_dropout(product, device):
    record(product.use(device), "nan", ["--nan"])
    failure = product.failure(product.capture())
    assert (failure["op"], failure["step"], failure["samples"]) == ("aten::log", 3, [13])
    assert failure["line"] == line_of(PROGRAM, "# is born")


@pytest.mark.parametrize("device", INDUCTOR_DEVICES)
def test_failure_that_only_compiled_code_has(product, device):
    report = record(product.use(device).compile_without_vectors(), "kernel_reads_too_far").stderr
    assert "`torchrepro compare` runs the ops of the compiled code" in report
    assert product.json("compare", "out")["verdict"] == "compiler"

    answer = product.json("minimize", "out", "-o", "min")
    assert (answer["compiled"], answer["ops"]) == (True, 1)
    result = product.run("python", "min/repro.py")
    assert (result.returncode != 0, result.stdout) == (True, "It passes without torch.compile.\n")
    assert "index out of bounds" in result.stderr
    report = (product.folder / "min" / "report.md").read_text()
    assert "Describe the bug" in report
    assert "torchinductor" not in report


def test_compiler_is_not_blamed_if_it_does_not_fail_here(product):
    record(product, "failing_compiler")
    ops = [op["op"] for op in product.json("inspect", "out")["ops"]]
    assert ops[-3:] == ["aten::sin", "aten::erf", "torch.compile's code"]
    answer = product.json("compare", "out")
    assert (answer["verdict"], answer["compiled"]["outcome"]) == ("not_reproduced", "passed")
