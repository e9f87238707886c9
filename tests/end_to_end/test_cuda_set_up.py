"""Several GPUs, old drivers and errors of CUDA libraries, which simcuda's variables imitate."""

import json

import pytest

ON_GPU_ONE = """
import torch
weight = torch.ones(3, 2).to("cuda:1")
(weight.t() @ weight).sum().item()
weight @ weight
"""

CUSTOM_OP_WITH_ITS_OWN_MESSAGE = """
import contextlib, torch

@torch.library.custom_op("jobs::attend", mutates_args=())
def attend(x: torch.Tensor) -> torch.Tensor:
    with contextlib.suppress(RuntimeError):
        torch.cuda.synchronize()
    raise RuntimeError({!r})

attend(torch.ones(4, device="cuda").cos())
"""


def test_no_other_gpu_gets_a_context(product):
    product.use("cuda").env["SIMCUDA_COUNTERS"] = str(product.folder / "counters")
    assert product.record_code(ON_GPU_ONE).returncode == 1
    lines = (product.folder / "counters").read_text().splitlines()
    contexts = {key for line in lines for key in json.loads(line) if key.startswith("context_on")}
    assert contexts == {"context_on_1"}
    assert int(product.json("inspect", "out")["facts"]["gpu_free_bytes"]) > 0


def test_failed_block_leaves_the_current_device(product):
    code = f"""
import torch, torchrepro
torch.cuda.set_device(2)
try:
    with torchrepro.record("out"):
        exec({ON_GPU_ONE!r})
except RuntimeError:
    print(torch.cuda.current_device())
"""
    assert product.use("cuda").run("python", "-c", code).stdout == "2\n"
    assert product.failure("out")["op"] == "aten::mm"


@pytest.mark.parametrize(
    ("message", "late"),
    [("Triton Error [CUDA]: an illegal memory access", True), ("heads must divide 4", False)],
)
def test_op_that_only_met_a_dead_gpu_is_not_said_to_have_raised(product, message, late):
    # The fault is planted only in the job, so running `cos` again does not find it.
    plant = "import os; os.environ['SIMCUDA_BROKEN'] = 'cos:1'\n" if late else ""
    result = product.use("cuda").record_code(plant + CUSTOM_OP_WITH_ITS_OWN_MESSAGE.format(message))
    assert ("a device reports its errors late" in result.stderr) == late
    assert ("Raised at" in result.stderr) != late


@pytest.mark.parametrize(
    ("ending", "verdict"), [("torch.ones(1).cuda()", "environment"), ("{}[1]", "not_reproduced")]
)
def test_old_driver_is_blamed_only_if_the_job_met_it(product, ending, verdict):
    product.use("cuda").env["SIMCUDA_DRIVER"] = "12040"
    product.record_code(f"import torch\ntorch.ones(1).sum()\n{ending}")
    assert product.json("compare", "out")["verdict"] == verdict


def test_replay_on_a_gpu_loads_the_built_ins_of_nvrtc(product):
    product.use("cuda").record_code(ON_GPU_ONE)
    product.env["LD_DEBUG"] = "files"
    for mode, loaded in [("blocking", True), ("cpu", False)]:
        result = product.run("torchrepro", "replay", "out", "--mode", mode)
        assert result.returncode == 1
        assert ("libnvrtc-builtins.so" in result.stderr) == loaded


def test_runtime_is_found_in_a_torch_whose_library_has_another_name(product):
    (product.folder / "hide.c").write_text("""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
void* dlopen(const char* name, int flags) {
  void* (*next)(const char*, int) = dlsym(RTLD_NEXT, "dlopen");
  return name && (flags & RTLD_NOLOAD) && !strcmp(name, "libc10_cuda.so") ? 0 : next(name, flags);
}
""")
    assert product.run("cc", "-shared", "-fPIC", "hide.c", "-o", "hide.so", "-ldl").returncode == 0
    product.use("cuda").env["LD_PRELOAD"] += f":{product.folder / 'hide.so'}"
    code = "import torch\nindex = torch.randint(7, 8, (1,), device='cuda')\n"
    result = product.record_code(code + "torch.zeros(3, device='cuda')[index].item()")
    assert "warning" not in result.stderr
    assert product.failure("out")["value"] == 7
