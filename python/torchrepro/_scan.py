"""The part of `torchrepro scan` that runs inside the job.

_activate.py calls `start` in place of the recorder. The module hooks the start of each loader pass
and each optimizer step, and waits there for the loader that failed. It then takes the process over,
checks all the data of that loader, and never returns to the job's code. cli/scanned_job.h describes
the lines that it sends to `scan`.
"""

import contextlib
import functools
import json
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator
from typing import Any, NoReturn

import torch
from torch.compiler import is_dynamo_compiling
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import dataloader

from . import _dataset_chunks, _loader_sites, _scan_target, _torch_compile
from ._patching import Interception, wrap
from ._sample_source import SampleSource
from ._scan_target import Target, Wanted

_SECONDS_BETWEEN_LINES = 0.1
# How long another rank waits at the loader pass that failed, where it might fail too and end the
# job. Usually `scan` kills the job within this time. The wait is limited because the failed rank
# may need the other ranks in order to reach its loader.
_MAX_SECONDS_FOR_FAILED_RANK = 30


class _Connection:
    """A connection to `torchrepro scan`, which begins by sending the sample request."""

    def __init__(self, peer: socket.socket) -> None:
        self.peer = peer
        peer.settimeout(None)
        peer.connect("\0" + os.environ["TORCHREPRO_SOCKET"])
        peer.sendall(b"S")
        _, (file,), _, _ = socket.recv_fds(peer, 1, 1)
        self.request = os.pread(file, os.fstat(file).st_size, 0)
        os.close(file)

    def send(self, **fields: object) -> None:
        self.peer.sendall(json.dumps(fields).encode() + b"\n")


@contextlib.contextmanager
def _connected() -> Iterator[_Connection]:
    with socket.socket(socket.AF_UNIX) as peer:
        yield _Connection(peer)


def _send_line(**fields: object) -> None:
    """Sends one line over a new connection."""
    with _connected() as scan:
        scan.send(**fields)


@functools.cache
def _request() -> bytes:
    with _connected() as scan:
        return scan.request


def _report_unread_loaders(read: SampleSource, scan: _Connection) -> None:
    """Reports the job's other loaders, except any that have the same samples as `read`.

    A library may have made the loader that is being read from one of the others.
    """
    for other in map(_scan_target.source_of, _loader_sites.living_loaders()):
        if other.dataset is not read.dataset or not (
            read.is_iterable or other.indices == read.indices
        ):
            scan.send(unread=json.loads(other.description))


def _read(target: Target, scan: _Connection) -> None:
    """Checks all the target's data, and sends the progress and the findings."""
    source = _scan_target.source_of(target.loader)
    _report_unread_loaders(source, scan)
    chunks = _dataset_chunks.reader_for_request(source, scan.request, describes=True)
    if target.inconclusive_reason:
        scan.send(inconclusive=target.inconclusive_reason)
    if chunks.total is not None:
        scan.send(total=chunks.total)
        # An index past the dataset's end belongs to a sample that was removed, not left out.
        size = len(source.dataset)
        if any(index < size and index not in source.indices for index in _wanted.blamed):
            scan.send(inconclusive="left out")
    scanned, next_report = 0, 0.0
    for count, found in chunks.read_as(target.loader):
        if found:
            scan.send(first=scanned * source.is_iterable, chunk=json.loads(found))
        scanned += count
        if found or time.monotonic() > next_report:
            scan.send(scanned=scanned)
            next_report = time.monotonic() + _SECONDS_BETWEEN_LINES
    scan.send(scanned=scanned, complete=True)


def _take_over(target: Target) -> NoReturn:
    """Reads the target's data in place of the job, and then waits for `scan` to kill the job."""
    global _is_reading
    _is_reading = True
    with contextlib.suppress(ValueError):  # Only the main thread may set a handler.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    for output in sys.stdout, sys.stderr:
        with contextlib.suppress(Exception):
            output.flush()
    try:
        with _connected() as scan:
            scan.send(reader=os.getpid())
            if scan.peer.recv(1):
                try:
                    _read(target, scan)
                except Exception as error:
                    text = f"{type(error).__name__}: {error}"
                    scan.send(error=text.encode(errors="replace").decode())
                scan.peer.shutdown(socket.SHUT_WR)
                scan.peer.recv(1)
    finally:
        os._exit(1)


def _is_looking() -> bool:
    """Returns whether this process is still looking for the loader.

    A dataset may use a DataLoader internally, so the hooks must do nothing in a process that is
    fetching samples.
    """
    return not (_is_reading or _finder.is_comparing) and torch.utils.data.get_worker_info() is None


def _before_pass(iterator: object, loader: Any) -> Interception:
    if _is_looking():
        if _finder.is_failed_rank():
            if target := _finder.at_start_of_pass(loader) or _finder.look_ahead():
                _take_over(target)
        elif _finder.is_failed_pass(loader):
            time.sleep(_MAX_SECONDS_FOR_FAILED_RANK)
    yield


def _before_optimizer_step(*_: object) -> None:
    global _has_trained
    if is_dynamo_compiling() or not _is_looking() or not _finder.is_failed_rank():
        return
    if not _has_trained:
        _finder.forget_checked()  # The job may have prepared its datasets since the last check.
    if target := _finder.look_ahead():
        _take_over(target)
    if not _has_trained:
        _has_trained = True
        _send_line(training=True)


def _join_process_group(*_: object) -> Interception:
    yield
    _send_line(rank=os.getpid())


def _exit_if_unsupervised() -> None:
    """Exits unless the supervisor, which keeps the job from changing files, traces this process.

    A daemon such as Slurm's may start a process that has the job's environment but is outside the
    supervisor.
    """
    if _scan_target.tracer_of_this_process() != 0:
        return
    reason = (
        "a process of the job was started by a daemon, where scan cannot keep it from changing "
        "files. Put `torchrepro scan` after the launcher, as in `srun torchrepro scan ...`"
    )
    print(f"torchrepro: {reason}", file=sys.stderr, flush=True)
    os._exit(1)


_wanted = Wanted(**json.loads(os.environ["TORCHREPRO_SCAN"]))
_finder = _scan_target.Finder(_wanted, _request)
_is_reading = False
_has_trained = False


def start() -> None:
    """Installs the hooks that wait for the loader."""
    _exit_if_unsupervised()
    _torch_compile.never_compile(_before_pass, _before_optimizer_step)
    # The patch that is installed last runs first, so _loader_sites has counted a loader pass by the
    # time _before_pass sees it.
    wrap(dataloader._BaseDataLoaderIter, "__init__", _before_pass, always=True)
    _loader_sites.watch()
    register_optimizer_step_pre_hook(_before_optimizer_step)
    if torch.distributed.is_available():
        groups = torch.distributed.distributed_c10d
        wrap(groups, "_update_default_pg", _join_process_group, always=True)
