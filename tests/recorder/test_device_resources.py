"""A healthy job may destroy its streams and unmap its memory, and the recorder touches neither."""

import pytest

TRAINING = """
import ctypes, os, torch, torchrepro
runtime = ctypes.CDLL(None)
model = torch.nn.Linear(8, 4).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
def step(label=0):
    labels = torch.tensor([0, label]).cuda()
    torch.nn.functional.cross_entropy(model(torch.ones(2, 8).cuda()), labels).backward()
    optimizer.step()
    torch.cuda.synchronize()
def on_an_external_stream(work):
    handle = ctypes.c_void_p()
    assert runtime.cudaStreamCreate(ctypes.byref(handle)) == 0
    with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
        work()
    torch.cuda.synchronize()
    assert runtime.cudaStreamDestroy(handle) == 0
"""
# The job unmaps the memory of a live tensor, as the sleep mode of an inference engine does. simcuda
# has no cuMemUnmap, so the job calls cudaFree.
SLEEPS = """
pool = torch.cuda.MemPool()
with torch.cuda.use_mem_pool(pool):
    sleeper = torch.nn.Parameter(torch.ones(1024, device="cuda"))
with torchrepro.record("out"):
    for number in range(8):
        if number < 4:
            torch.ones(1024, device="cuda") * sleeper
        if number == 3:
            torch.cuda.synchronize()
            assert runtime.cudaFree(ctypes.c_void_p(sleeper.data_ptr())) == 0
        step()
os._exit(0)
"""


def test_stream_that_the_job_destroys(product):
    code = """
for _ in range(3):
    on_an_external_stream(lambda: torch.ones(100_000, device="cuda").long().bincount())
    step()
on_an_external_stream(lambda: step(label=9))
"""
    result = product.use("cuda").record_code(TRAINING + code)
    assert "destroyed" not in result.stderr
    failure = product.failure(product.capture())
    assert (failure["step"], failure["value"]) == (3, 9)


@pytest.mark.parametrize("launcher", [[], ["torchrepro", "record", "--"]], ids=["block", "record"])
def test_memory_that_the_job_unmaps(product, launcher):
    result = product.use("cuda").run(*launcher, "python", "-c", TRAINING + SLEEPS)
    assert (result.returncode, result.stderr) == (0, "")
