"""The CUDA simulator behaves as its README says."""

from product import TESTS


def test_simcuda_passes_its_own_checks(product):
    result = product.use("cuda").run("python", TESTS / "simcuda" / "check.py")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "ok a_fault_is_late_and_sticky" in result.stdout
