"""`pytest --torchrepro`: a capture for each test that fails.

pytest loads this wherever torchrepro is installed, so it holds only the options.
"""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torchrepro")
    group.addoption(
        "--torchrepro", action="store_true", help="save a capture for each failing test"
    )
    group.addoption(
        "--torchrepro-dir",
        default="torchrepro-out",
        metavar="DIR",
        help="where they go (default: torchrepro-out)",
    )


def pytest_configure(config: pytest.Config) -> None:
    if not config.getoption("torchrepro"):
        return
    from . import _builds

    try:
        _builds.folder()
    except _builds.TorchreproError as problem:
        raise pytest.UsageError(f"torchrepro: {problem}") from None
    config.pluginmanager.import_plugin("torchrepro._pytest_hooks")
