"""A capture's Triton source runs only with --trust."""

import pytest

pytest.importorskip("triton")
# simcuda interprets kernels as Python, so this kernel can do what an edited capture's kernel could.
JOB = """
import torch, triton, triton.language as tl

@triton.jit
def kernel(table, rows):
    open({marker!r}, "w").close()
    tl.load(table + tl.load(rows))

kernel[(1,)](torch.ones(4, device="cuda"), torch.tensor([1 << 40], device="cuda"))
torch.cuda.synchronize()
"""
API = """
import torchrepro
capture = torchrepro.load("out")
assert ["table", "rows"] in [list(op.inputs()) for op in capture.ops]
result = torchrepro.replay("out", trust={trust})
print(result.replayed, capture.ops[result.failure.index].name)
"""


def test_kernel_source_runs_only_with_trust(product):
    marker = product.folder / "marker"
    product.use("cuda").record_code(JOB.format(marker=str(marker)))
    marker.unlink()
    for command in (
        "inspect",
        "compare",
        "verify",
        "replay",
        "replay --mode blocking",
        "replay --recompute",
    ):
        result = product.run("torchrepro", *command.split(), "out")
        assert result.returncode != 2, result.stderr
    product.run("torchrepro", "scan", "out", "--", "true")
    refused = product.run("torchrepro", "minimize", "out")
    assert refused.returncode == 2
    assert "add --trust" in refused.stderr
    assert product.run("python", "-c", API.format(trust=False)).stdout.startswith("False ")
    assert not marker.exists()

    assert product.run("python", "-c", API.format(trust=True)).stdout.startswith("True ")
    assert marker.exists()
