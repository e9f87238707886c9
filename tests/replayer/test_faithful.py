"""A replay computes the same bits as the job, and the job the same bits as an unrecorded run."""

import functools
import re
from pathlib import Path

import pytest
from product import DEVICES, TESTS, Product

HERE = Path(__file__).parent
SCENARIOS = "faithful.py"
STRESS = sorted((HERE / "stress").glob("*.py"))
FINGERPRINTED = [
    (program.stem, device)
    for program in STRESS
    if "fingerprint(" in program.read_text()
    for device in (DEVICES if "sys.argv" in program.read_text() else ["cpu"])
]
HEALTHY = [path.stem for path in STRESS if path.stem.startswith("healthy")]


def test_every_stress_program_is_used():
    assert {path.stem for path in STRESS} == {*HEALTHY, *dict(FINGERPRINTED)} != set()


@functools.cache
def labels_without_the_recorder(device):
    errors = Product(HERE, device).run("python", SCENARIOS, device).stderr
    found = re.findall(r"stress/(\w+)\.py.*?Target (\d{4,}) is out", errors, re.DOTALL)
    return {name: int(label) for name, label in found}


@pytest.mark.parametrize(("name", "device"), FINGERPRINTED)
def test_fingerprint_is_recomputed(product, scenarios, name, device):
    mode = [] if device == "cpu" else ["--mode", "blocking"]
    result = product.use(device).replay(scenarios(device)[name], "--recompute", *mode)
    assert result["failure"]["value"] == labels_without_the_recorder(device)[name]
    # If an op had unknown inputs, the replay would use the saved label and prove nothing.
    assert (result["ops_skipped"], result["ops_on_stand_ins"]) == (0, 0)


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_program_is_not_disturbed(product, name):
    arguments = ["cpu"] if name == "healthy_nonfinite" else ["two words", "--", "-h"]
    command = ["python", HERE / "stress" / f"{name}.py", *arguments]
    baseline = product.run(*command, stdin="typed\n")
    recorded = product.record(*command, stdin="typed\n")
    assert "digest" in baseline.stdout
    assert (recorded.returncode, recorded.stdout) == (0, baseline.stdout)
    assert "torchrepro: " not in recorded.stderr
    assert product.captures() == []


def test_seeded_part_of_the_opinfo_database(product):
    result = product.run("python", TESTS / "conformance" / "run.py", "0.08", "1")
    assert result.returncode == 0, result.stdout + result.stderr
