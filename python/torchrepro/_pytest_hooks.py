"""The pytest hooks that record each test. _pytest.py loads them for `pytest --torchrepro`."""

import contextlib
import io
from collections.abc import Generator
from unittest import SkipTest

import pytest

from ._record_block import record

_REPORT = pytest.StashKey[str]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    """Runs the test inside `torchrepro.record`, and keeps the diagnosis for the test's report.

    The capture is named after the test. The test's exception propagates unchanged.
    """
    folder = item.config.invocation_params.dir / item.config.getoption("torchrepro_dir")
    name = item.name.replace(".", "_").replace("/", "_")
    recording = record(folder, rescue="never", name=name)
    recording.__enter__()
    failure: BaseException | None = None
    try:
        yield
        # pytest stores the exception of a unittest.TestCase instead of raising it.
        if stored := getattr(item, "_excinfo", None):
            failure = stored[0].value
    except BaseException as error:
        failure = error
        raise
    finally:
        expected = isinstance(failure, pytest.skip.Exception | pytest.xfail.Exception | SkipTest)
        if expected or item.get_closest_marker("xfail"):
            failure = None
        with contextlib.redirect_stderr(io.StringIO()):
            recording.__exit__(None, failure, None)
        item.stash[_REPORT] = recording.report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Returns the test's report, with any diagnosis added as a "torchrepro" section."""
    report = yield
    if report.when == "call" and (text := item.stash.get(_REPORT, "")):
        report.sections.append(("torchrepro", text.strip()))
    return report
