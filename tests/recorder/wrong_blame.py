"""Failures with an op, a thread or a module nearby that may or may not be the cause."""

import concurrent.futures
import contextlib
import ctypes
import sys
import threading
import time

import torch
import torch.nn.functional as F
from scenarios import run_all, scenario
from torch import nn


def bad_product():
    return torch.zeros(2, 3) @ torch.zeros(2, 3)


@scenario
def typo_in_a_handler():
    try:
        bad_product()
    except RuntimeError as error:
        if "shapes" not in str(error):
            raise
        print({}["skipped"])


@scenario
def typo_before_raising_again():
    try:
        bad_product()
    except RuntimeError:
        print({}["failed"])
        raise


@scenario
def typo_in_finally():
    try:
        bad_product()
    finally:
        print({}["done"])


@scenario
def reraised_as_another_error():
    try:
        bad_product()
    except RuntimeError:
        raise ValueError("the step failed")  # noqa: B904


@scenario
def raised_by_a_function_of_the_handler():
    def abort():
        raise ValueError("the step failed")

    try:
        bad_product()
    except RuntimeError:
        abort()


@scenario
def raised_again_from_a_thread():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(bad_product).result()


@scenario
def caught_on_another_thread():
    def survive_an_error():
        with contextlib.suppress(RuntimeError):
            bad_product()

    torch.zeros(1).cos()
    exit_after_a_thread(survive_an_error)


def exit_after_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    sys.exit(3)


def bad_index():
    torch.zeros(4).index_select(0, torch.tensor([58]))


@scenario
def bad_index_caught_on_another_thread():
    def survive_an_error():
        with contextlib.suppress(IndexError, RuntimeError):
            bad_index()

    torch.zeros(1).cos()
    exit_after_a_thread(survive_an_error)


@scenario
def thread_dies_of_a_bad_index():
    exit_after_a_thread(bad_index)


def keep_a_thread_in_an_op():
    entered = threading.Event()

    @torch.library.custom_op("wrong_blame::wait", mutates_args=())
    def wait(x: torch.Tensor) -> torch.Tensor:
        entered.set()
        time.sleep(600)
        return x.clone()

    torch.zeros(1).cos()
    threading.Thread(target=wait, args=[torch.zeros(1).cos()], daemon=True).start()
    entered.wait()


@scenario
def error_while_a_thread_is_in_an_op():
    keep_a_thread_in_an_op()
    raise KeyError("loss")


@scenario
def crash_while_a_thread_is_in_an_op():
    keep_a_thread_in_an_op()
    ctypes.string_at(0)


@scenario
def module_at_the_address_of_a_freed_one():
    tables, address = nn.ModuleDict(), None
    for name, index in [("colours", 1), ("brands", 37)]:
        blanks = [nn.Embedding.__new__(nn.Embedding) for _ in range(5000)]
        tables[name] = next(blank for blank in blanks if address in (None, id(blank)))
        del blanks
        tables[name].__init__(10, 4)
        address = id(tables[name])
        tables[name](torch.tensor([index]))
        del tables[name]


@scenario
def module_that_moved_in_a_large_model():
    tables = nn.ModuleDict({f"field{number}": nn.Embedding(10, 4) for number in range(100)})
    tables["field0"](torch.tensor([1]))
    tables["brands"] = tables.pop("field50")
    tables["brands"](torch.tensor([37]))


def ctc(label):
    # The last frames are not used, so that the kernel's stray read stays inside the tensor.
    targets = torch.tensor([[1, 2, 99], [3, label, 1]])
    F.ctc_loss(torch.zeros(9, 2, 4).log_softmax(2), targets, [6, 6], [2, 3])


@scenario
def unchecked_label():
    ctc(5)
    raise KeyError("loss")


@scenario
def unchecked_padding():
    ctc(3)
    raise KeyError("loss")


@scenario
def unchecked_label_before_a_real_error():
    ctc(5)
    bad_product()


@scenario
def outputs_that_grow():
    scores, values, indices = torch.rand(4, 9), torch.empty(0), torch.empty(0, dtype=torch.long)
    torch.topk(scores, 9, out=(values, indices))
    torch.max(scores, 1, out=(torch.empty(0), torch.empty(0, dtype=torch.long)))
    torch.add(indices, 1, out=(shifted := torch.empty(0, dtype=torch.long)))
    F.embedding(
        shifted,  # The largest is 9.
        torch.zeros(9, 2, dtype=torch.float64),
    )


run_all()
