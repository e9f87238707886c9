"""Recording does not change a job under torch.compile, and the compiler is blamed if it failed."""

import json
from pathlib import Path

import pytest
from product import INDUCTOR_DEVICES, line_of

HERE = Path(__file__).parent
PROGRAM = HERE / "compiled.py"


def record(product, job, flags=()):
    return product.record("python", PROGRAM, job, product.device, flags=flags)


@pytest.mark.parametrize("device", INDUCTOR_DEVICES)
def test_job_is_unchanged_and_is_diagnosed_from_a_warm_cache(product, device):
    baseline = product.use(device).run("python", PROGRAM, "healthy", device).stdout
    assert json.loads(baseline)["graphs"] == 2
    recorded = record(product, "healthy")
    assert recorded.stdout == baseline
    assert "cache misses: 0" in recorded.stderr

    record(product, "bad_token")
    failure = product.failure(product.capture())
    assert (failure["op"], failure["value"], failure["samples"]) == ("aten::embedding", 9, [13])
    assert (failure["line"], failure["inside"]) == (
        line_of(PROGRAM, "# calls the compiled model"),
        "compiled",
    )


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
    # After this edit, the first of the two equal lines has the old line number of the second.
    assert blamed("job.py", "\n" + job) == (source, line + 1, True)
    assert blamed("other.py", "\n\n\n" + job) == (source, line + 3, True)
    # An edited line cannot be found again, so the report names the call of the compiled code.
    source, _, is_cached = blamed("job.py", job.replace("= table[index]", "= table[index]  # new"))
    assert ("# calls" in source, is_cached) == (True, True)


def test_eager_flag_keeps_the_names_of_the_weights(product):
    result = json.loads(record(product, "healthy", ["--eager"]).stdout)
    assert (result["graphs"], result["keys"]) == (0, ["_orig_mod.0.weight"])


def test_error_after_compiled_code_is_not_placed_inside_it(product):
    record(product, "bad_label")
    failure = product.failure(product.capture())
    assert (failure["step"], failure["value"], failure["samples"]) == (3, 9, [13])
    assert (failure["line"], failure["inside"]) == (line_of(PROGRAM, "# loss"), None)
    assert product.json("compare", product.capture())["compiled"] is None


@pytest.mark.parametrize(
    ("name", "position", "writer"),
    [("overwritten", [1], "aten::add"), ("by_triton", [0], "put")],
)
def test_replay_uses_what_an_opaque_launch_wrote(product, name, position, writer):
    if name == "by_triton":
        pytest.importorskip("triton")
    report = record(product, name).stderr
    assert ("the Triton kernel put" in report) == (name == "by_triton")
    assert "torchrepro::" not in report
    failure = product.failure(product.capture(), "--recompute")
    assert (failure["value"], failure["position"]) == (8, position)
    assert failure["origin"]["changed_by"][1]["op"] == writer


@pytest.mark.parametrize("device", INDUCTOR_DEVICES)
def test_nan_is_followed_into_a_compiled_graph_past_dropout(product, device):
    record(product.use(device), "nan", ["--nan"])
    failure = product.failure(product.capture())
    assert (failure["op"], failure["step"], failure["samples"]) == ("aten::log", 3, [13])
    assert failure["line"] == line_of(PROGRAM, "# makes the NaN")


@pytest.mark.parametrize("device", INDUCTOR_DEVICES)
def test_failure_that_only_compiled_code_has(product, device):
    report = record(product.use(device).compile_without_vectors(), "kernel_reads_too_far").stderr
    assert "`torchrepro compare` runs the ops of the compiled code" in report
    assert product.json("compare", "out")["verdict"] == "compiler"

    output = product.json("minimize", "out", "-o", "min")
    assert (output["compiled"], output["ops"]) == (True, 1)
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
    result = product.json("compare", "out")
    assert (result["verdict"], result["compiled"]["outcome"]) == ("not_reproduced", "passed")
