"""With TORCHREPRO_DEBUG=1, the product logs each decision and its reason."""

import re

JOB = """
import subprocess, sys, torch
subprocess.run([sys.executable, "-c", "pass"])
data = torch.utils.data.TensorDataset(torch.tensor([0, 1, 2, 7]))
for (labels,) in torch.utils.data.DataLoader(data, 2, num_workers=1):
    torch.nn.functional.nll_loss(torch.zeros(2, 3), labels)
"""


def logged(result):
    return "\n".join(re.findall(r"^\[torchrepro \d+\] (.*)", result.stderr, re.MULTILINE))


def test_each_decision_is_logged(product):
    product.env["TORCHREPRO_DEBUG"] = "1"
    log = logged(product.record_code(JOB))
    assert log.count("is recorded if it imports torch") == 2
    assert log.count("recording, into a journal") == 1
    for words in [
        "not recorded: it is a worker of a DataLoader",
        "of tensors saved and 0 bytes left out",
        'ended with "IndexError: Target 7 is out of bounds."',
        "wrote out/job-step0.repro",
        "aten::nll_loss_forward, raised: Target 7",
        "from samples [3]",
    ]:
        assert words in log
    result = product.run("torchrepro", "minimize", "out", "--json")
    assert "still fails: 1 ops, 4 elements" in logged(result)
    assert '"script_confirmed":true' in result.stdout


def test_healthy_run_says_why_it_has_no_capture_only_if_asked(product):
    code = "import torch; torch.zeros(1)"
    product.env["TORCHREPRO_DEBUG"] = "0"
    assert product.record_code(code).stderr == ""
    product.env["TORCHREPRO_DEBUG"] = "1"
    assert "with no failure, and gets no capture" in logged(product.record_code(code))
