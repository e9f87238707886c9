import pytest
from product import Product


@pytest.fixture
def product(tmp_path):
    return Product(tmp_path)


@pytest.fixture(scope="module")
def scenarios(request, tmp_path_factory):
    """Records the program that a test module names in SCENARIOS, once for each device."""
    recorded = {}

    def captures(device="cpu"):
        if device not in recorded:
            recorded[device] = {}  # If it fails, it is not run again for each test.
            product = Product(tmp_path_factory.mktemp(device), device)
            flags = getattr(request.module, "RECORD_FLAGS", [])
            program = request.path.parent / request.module.SCENARIOS
            recorded[device] = product.record_scenarios(program, flags)
        return recorded[device]

    return captures
