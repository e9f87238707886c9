"""A replay and an exported script use the precision settings of the job."""

import pytest
import torch

JOB = """
import sys, torch
{switches}
torch.ones(2, 3, device=sys.argv[1]).mm(torch.ones(4, 5, device=sys.argv[1]))
"""
MATMUL = "torch.backends.cuda.matmul."
ON_GPU = [
    MATMUL + "allow_fp16_accumulation = True",
    MATMUL + "allow_fp16_reduced_precision_reduction = False",
    MATMUL
    + "allow_bf16_reduced_precision_reduction = "
    + ("False" if torch.__version__ < "2.10" else "(False, False)"),
]


@pytest.mark.parametrize(
    ("device", "switches"),
    [
        ("cuda", ON_GPU),
        ("cuda", []),
        ("cpu", ['torch.backends.mkldnn.matmul.fp32_precision = "bf16"']),
    ],
)
def test_script_sets_the_switches_of_the_job(product, device, switches):
    product.use(device).record_code(JOB.format(switches="\n".join(switches)))
    mode = "cpu" if device == "cpu" else "blocking"
    assert product.json("minimize", "out", "-o", "min", "--mode", mode)["script_confirmed"]
    script = (product.folder / "min" / "repro.py").read_text()
    assert [line for line in script.splitlines() if line.startswith("torch.backends")] == switches
