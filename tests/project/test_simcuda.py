"""The CUDA simulator behaves as its README says."""

import pytest
from product import TESTS


@pytest.mark.parametrize(
    ("script", "one_check"),
    [
        ("check.py", "a_fault_is_late_and_sticky"),
        ("check_memory.py", "nothing_behind_a_fault_changes_memory"),
    ],
)
def test_simcuda_passes_its_own_checks(product, script, one_check):
    result = product.use("cuda").run("python", TESTS / "simcuda" / script)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"ok {one_check}" in result.stdout
