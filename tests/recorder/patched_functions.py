"""Prints what a job can see of the functions that recording patches."""

import copy
import inspect
import multiprocessing
import pickle
import sys
import traceback
import warnings

import torch
from torch.utils.data import DataLoader, IterableDataset, dataloader


class Stream(IterableDataset):
    def __len__(self):
        return 1  # Too few, so the DataLoader warns.

    def __iter__(self):
        return iter(torch.ones(2, 4))


class Broken:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        raise KeyError(index)


def collate(samples):
    warnings.warn("from the collator", stacklevel=2)
    return torch.stack([sample["tokens"] for sample in samples])


def show_error(work):
    try:
        work()
    except (Exception, SystemExit):
        print(traceback.format_exc())


def main():
    for function in [sys.exit, dataloader._BaseDataLoaderIter.__next__, torch.autograd.backward]:
        print(
            function.__name__,
            function.__module__,
            inspect.signature(function) if function is not sys.exit else "",
        )
        print(
            inspect.isfunction(function),
            inspect.isbuiltin(function),
            repr(function).split(" at ")[0],
        )
        print(pickle.loads(pickle.dumps(function)) is function, copy.deepcopy(function) is function)
    print(sys.excepthook is sys.__excepthook__)

    warnings.showwarning = lambda message, _, file, line, *rest: print(file, line)
    loader = DataLoader(Stream())
    print(len(loader), len(list(loader)))
    samples = [{"text": "not tokenized"}] * 4
    show_error(lambda: list(DataLoader(Broken())))
    show_error(lambda: list(DataLoader(samples, 2, collate_fn=collate)))
    show_error(lambda: list(DataLoader(samples, 2, collate_fn=collate, num_workers=1)))
    show_error(lambda: iter(loader).__next__(1))
    show_error(lambda: torch.ones(1).backward())
    show_error(lambda: sys.exit(1, 2))
    show_error(lambda: sys.exit(3))
    child = multiprocessing.get_context("fork").Process(
        target=traceback.print_stack, args=(None, None, sys.stdout)
    )
    sys.stdout.flush()
    child.start()
    child.join()


main()
