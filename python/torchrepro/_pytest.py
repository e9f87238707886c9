"""The pytest plugin: `pytest --torchrepro` writes a capture for each test that fails.

A test gets a capture if it fails after it has run an op, or if it has a loss that is not finite.
The diagnosis appears in a "torchrepro" section of the test's report. Fixtures are not recorded, and
a skip or an expected failure does not count as a failure.

Options:
    --torchrepro: Record each test.
    --torchrepro-dir DIR: Write captures into DIR, relative to the folder that pytest was started
        in. The default is torchrepro-out.

pytest loads this module wherever torchrepro is installed, so it holds only the options. The hooks
are in _pytest_hooks.py.
"""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    """Adds the options `--torchrepro` and `--torchrepro-dir`."""
    group = parser.getgroup("torchrepro")
    group.addoption(
        "--torchrepro", action="store_true", help="save a capture for each failing test"
    )
    group.addoption(
        "--torchrepro-dir",
        default="torchrepro-out",
        metavar="DIR",
        help="where captures go (default: torchrepro-out)",
    )


def pytest_configure(config: pytest.Config) -> None:
    """Loads the recording hooks if `--torchrepro` was given.

    Raises:
        pytest.UsageError: If torchrepro has no build for the installed torch.
    """
    if not config.getoption("torchrepro"):
        return
    from . import _builds

    try:
        _builds.folder()
    except _builds.TorchreproError as problem:
        raise pytest.UsageError(f"torchrepro: {problem}") from None
    config.pluginmanager.import_plugin("torchrepro._pytest_hooks")
