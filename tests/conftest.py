"""The fixtures that all test modules share. tests/support holds the helpers behind them."""

import pytest
from product import Product


@pytest.fixture(scope="session", autouse=True)
def inductor_cache(tmp_path_factory):
    """Gives each run of the tests a new cache of compiled graphs.

    A cached graph keeps the source lines of the program that filled the cache, so a cache from an
    earlier checkout would change the lines that a diagnosis can name.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        yield


@pytest.fixture
def product(tmp_path):
    """Runs commands in an empty folder, on the CPU unless the test calls `use`."""
    return Product(tmp_path)


@pytest.fixture(scope="module")
def scenarios(request, tmp_path_factory):
    """Returns a function from a device to the captures of the test module's scenarios.

    The module names a program beside it in SCENARIOS, and may give flags for `record` in
    RECORD_FLAGS. The program is recorded once for each device.
    """
    recorded = {}

    def captures(device="cpu"):
        if device not in recorded:
            recorded[device] = {}  # If the recording fails, later tests do not repeat it.
            product = Product(tmp_path_factory.mktemp(device), device)
            flags = getattr(request.module, "RECORD_FLAGS", [])
            program = request.path.parent / request.module.SCENARIOS
            recorded[device] = product.record_scenarios(program, flags)
        return recorded[device]

    return captures
