"""Jobs that run more ops between their failure and their end, and jobs that survive an error."""

import contextlib
import ctypes
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from scenarios import DEVICE, run_all, scenario
from training import evaluate, train


def fail():
    train(bad_step=2, device=DEVICE)


def bad_product():
    return torch.zeros(2, 3) @ torch.zeros(2, 3)


@scenario
def finally_evaluates():
    try:
        fail()
    finally:
        evaluate()


@scenario
def handler_evaluates_and_exits():
    try:
        fail()
    except (IndexError, RuntimeError):
        evaluate()
        sys.exit(1)


@scenario
def exits_after_the_handler():
    with contextlib.suppress(IndexError, RuntimeError):
        fail()
    evaluate()
    sys.exit(1)


@scenario
def another_thread_trains_on():
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(fail)
        pool.submit(train, steps=30)
    first.result()


@scenario
def same_thread_trains_on():
    try:
        fail()
    except (IndexError, RuntimeError) as error:
        kept = error
    train(steps=30)
    raise kept


@scenario
def cleanup_fails_too():
    try:
        fail()
    finally:
        evaluate()
        bad_product()


@scenario
def after_many_survived_errors():
    for size in range(3, 40):
        with contextlib.suppress(RuntimeError):
            torch.zeros(2, size) @ torch.zeros(2, 3)
        evaluate() if size % 10 == 0 else train(steps=1)
    finally_evaluates()


@scenario
def in_the_handler_for_ctrl_c():
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        fail()


@scenario
def ctrl_c_during_the_cleanup():
    try:
        fail()
    finally:
        raise KeyboardInterrupt


@scenario
def after_a_deep_recursion():
    def descend(state, depth):
        if depth > 0 and random.random() < 0.5:
            descend(state.tanh(), depth - 1)
        elif depth > 0:
            descend(state.sin(), depth - 1)

    for _ in range(20):
        descend(torch.ones(4), 700)
    fail()


@scenario
def after_closing_all_descriptors():
    os.closerange(3, 4096)
    files = [os.open("own.txt", os.O_RDWR | os.O_CREAT) for _ in range(300)]
    evaluate()
    try:
        fail()
    finally:
        # The delay gives the collector, which polls this process, time to notice its end.
        threading.Thread(target=lambda: (time.sleep(0.5), check_untouched(files))).start()


def check_untouched(files):
    untouched = all(os.fstat(one).st_size == 0 and os.lseek(one, 0, 1) == 0 for one in files)
    with open("untouched.txt", "w") as result_file:
        print(untouched, file=result_file)


@scenario
def non_op_error_and_finally():
    def check(step):
        if step == 2:
            raise ValueError("the loss is too high")

    try:
        train(after_forward=check)
    finally:
        evaluate()


@scenario
def survived_then_exits():
    with contextlib.suppress(IndexError):
        train(bad_step=2)
    train()
    sys.exit(3)


@scenario
def survived_a_bad_shape_then_exits():
    with contextlib.suppress(RuntimeError):
        bad_product()
    evaluate()
    sys.exit(3)


@scenario
def survived_then_same_message():
    with contextlib.suppress(IndexError):
        train(bad_step=2)
    train()
    raise IndexError("Target 37 is out of bounds.")


@scenario
def survived_then_crashes():
    with contextlib.suppress(IndexError):
        train(bad_step=2)
    evaluate()
    ctypes.string_at(0)


@scenario
def survived_then_ctrl_c():
    with contextlib.suppress(IndexError):
        train(bad_step=2)
    raise KeyboardInterrupt


run_all()
