"""Answers requests, one line of JSON each, on the socket that is this process's stdin."""

import json
import os
import signal
import time
from typing import Any, NoReturn

_TENSORS = 3  # The descriptor of the file that holds the launch's tensors.


def _time_is_up(*_: object) -> NoReturn:
    raise TimeoutError("it takes too long in Triton's interpreter")


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    # Many replays never reach a kernel, so Triton is imported only for the first request.
    from . import launch, search

    started = time.monotonic()
    signal.setitimer(signal.ITIMER_REAL, 2 * request["seconds"])
    try:
        loaded = launch.Launch(request, _TENSORS)
        deadline = started + request["seconds"]
        if request["task"] == "run":
            loaded.run_whole(deadline)
            return {"seconds": time.monotonic() - started}
        return search.search(loaded, deadline, shrinks=request["task"] == "shrink")
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}", "seconds": time.monotonic() - started}
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def serve() -> None:
    os.environ["TRITON_INTERPRET"] = "1"
    signal.signal(signal.SIGALRM, _time_is_up)
    with open(0, "rb") as requests, open(0, "w", closefd=False) as answers:
        for line in requests:
            print(json.dumps(_answer(json.loads(line))), file=answers, flush=True)
