"""The job's side of `torchrepro scan`: waits for one loader, and reads its data in the job's place.

cli/scanned_job.h describes the lines that it sends.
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

from . import _chunks, _compiled, _places, _scan_target
from ._patching import Interception, wrap
from ._scan_target import Target, Wanted
from ._sources import Source

_SECONDS_BETWEEN_LINES = 0.1
# How long another rank waits at the pass that failed, where it might fail too and end the job.
# `scan` stops it meanwhile, unless the failed rank needs it to get there.
_MOST_SECONDS_FOR_FAILED_RANK = 30


class _Connection:
    def __init__(self, peer: socket.socket) -> None:
        self.peer = peer
        peer.settimeout(None)
        peer.connect("\0" + os.environ["TORCHREPRO_SOCKET"])
        peer.sendall(b"S")
        _, (file,), _, _ = socket.recv_fds(peer, 1, 1)
        self.question = os.pread(file, os.fstat(file).st_size, 0)
        os.close(file)

    def send(self, **fields: object) -> None:
        self.peer.sendall(json.dumps(fields).encode() + b"\n")


@contextlib.contextmanager
def _connected() -> Iterator[_Connection]:
    with socket.socket(socket.AF_UNIX) as peer:
        yield _Connection(peer)


def _tell(**fields: object) -> None:
    with _connected() as scan:
        scan.send(**fields)


@functools.cache
def _question() -> bytes:
    with _connected() as scan:
        return scan.question


def _report_unread_loaders(read: Source, scan: _Connection) -> None:
    """A library may have made the loader that is read from another, over the same samples."""
    for other in map(_scan_target.source_of, _places.living_loaders()):
        if other.dataset is not read.dataset or not (
            read.is_stream or other.indices == read.indices
        ):
            scan.send(unread=json.loads(other.description))


def _read(target: Target, scan: _Connection) -> None:
    source = _scan_target.source_of(target.loader)
    _report_unread_loaders(source, scan)
    chunks = _chunks.for_question(source, scan.question, describes=True)
    if target.doubt:
        scan.send(doubt=target.doubt)
    if chunks.total is not None:
        scan.send(total=chunks.total)
        # An index past the dataset's end is of a sample that was removed.
        size = len(source.dataset)
        if any(index < size and index not in source.indices for index in _wanted.blamed):
            scan.send(doubt="left out")
    scanned, due = 0, 0.0
    for count, found in chunks.read_as(target.loader):
        if found:
            scan.send(first=scanned * source.is_stream, chunk=json.loads(found))
        scanned += count
        if found or time.monotonic() > due:
            scan.send(scanned=scanned)
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
    scan.send(scanned=scanned, complete=True)


def _take_over(target: Target) -> NoReturn:
    """`scan` kills the job at the end."""
    global _is_reading
    _is_reading = True
    with contextlib.suppress(ValueError):  # Only the main thread may.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(Exception):
            stream.flush()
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
    """A dataset may use a loader of its own, wherever its samples are fetched."""
    return not (_is_reading or _finder.is_probing) and torch.utils.data.get_worker_info() is None


def _before_pass(iterator: object, loader: Any) -> Interception:
    if _is_looking():
        if _finder.is_failed_rank():
            if target := _finder.at_start_of_pass(loader) or _finder.look_ahead():
                _take_over(target)
        elif _finder.is_failed_pass(loader):
            time.sleep(_MOST_SECONDS_FOR_FAILED_RANK)
    yield


def _before_optimizer_step(*_: object) -> None:
    global _has_trained
    if is_dynamo_compiling() or not _is_looking() or not _finder.is_failed_rank():
        return
    if not _has_trained:
        _finder.probe_all_again()  # The job may have prepared its datasets since.
    if target := _finder.look_ahead():
        _take_over(target)
    if not _has_trained:
        _has_trained = True
        _tell(training=True)


def _join_process_group(*_: object) -> Interception:
    yield
    _tell(rank=os.getpid())


def _exit_if_unsupervised() -> None:
    """A daemon, such as Slurm's, may start a process for the command with its environment."""
    if _scan_target.tracer_of_this_process() != 0:
        return
    reason = (
        "a process of the job was started by a daemon, where scan cannot keep it from changing "
        "files. Put `torchrepro scan` after the launcher, as in `srun torchrepro scan ...`"
    )
    print(f"torchrepro: {reason}", file=sys.stderr, flush=True)
    os._exit(1)


_wanted = Wanted(**json.loads(os.environ["TORCHREPRO_SCAN"]))
_finder = _scan_target.Finder(_wanted, _question)
_is_reading = False
_has_trained = False


def start() -> None:
    _exit_if_unsupervised()
    _compiled.never_compile(_before_pass, _before_optimizer_step)
    # The later wrapper runs first, so the pass has been counted when this one sees it.
    wrap(dataloader._BaseDataLoaderIter, "__init__", _before_pass, always=True)
    _places.watch()
    register_optimizer_step_pre_hook(_before_optimizer_step)
    if torch.distributed.is_available():
        groups = torch.distributed.distributed_c10d
        wrap(groups, "_update_default_pg", _join_process_group, always=True)
