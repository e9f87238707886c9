"""The script sees its own argv, name, path and stdin, and can spawn a child that imports it."""

import hashlib
import multiprocessing
import os
import sys

import torch


def train(seed):
    torch.manual_seed(seed)
    weight = torch.nn.Parameter(torch.randn(8, 3))
    for _ in range(3):
        (torch.randn(4, 8) @ weight).square().mean().backward()
        weight.data.sub_(weight.grad, alpha=0.05)
    return weight.tolist()


def child(pipe):
    pipe.send((__name__, sys.argv[1:], train(2)))


if __name__ == "__main__":
    text = "" if sys.stdin.isatty() else sys.stdin.read()
    assert sys.modules["__main__"].__dict__ is globals()
    assert os.path.isabs(__file__) and os.path.samefile(sys.argv[0], __file__)
    assert sys.path[0] == os.path.dirname(os.path.realpath(__file__))
    assert multiprocessing.get_start_method(allow_none=True) is None
    context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=child, args=(writer,))
    process.start()
    writer.close()
    facts = [__name__, __doc__, __spec__, __package__, os.path.basename(__file__), sys.argv[1:]]
    facts += [text, train(1), reader.recv()]
    process.join()
    assert process.exitcode == 0
    print("digest", hashlib.sha256(repr(facts).encode()).hexdigest())
