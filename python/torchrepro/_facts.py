"""Collects the facts that a capture stores about its process, such as versions and the rank.

formats/facts.h lists the keys. Every recording loads this module, and so does `torchrepro scan`.
"""

import contextlib
import os
import platform
import sys
import sysconfig

import torch

from . import _native

_LIBRARIES = ["numpy", "triton", "torchvision", "transformers", "accelerate", "lightning"]


def distributed_facts() -> dict[str, str | None]:
    """Returns the rank, world size and master port of this process, with None where unknown."""
    variables = {"rank": "RANK", "world_size": "WORLD_SIZE", "master_port": "MASTER_PORT"}
    facts = {key: os.environ.get(name) for key, name in variables.items()}
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        facts["rank"] = str(distributed.get_rank())
        facts["world_size"] = str(distributed.get_world_size())
    return facts


def at_start(program: str | None = None) -> dict[str, bytes]:
    """Returns the facts that are known when a recording starts."""
    facts = {
        "program": program or (sys.argv[0] if sys.argv else None),
        "standard_library": sysconfig.get_path("stdlib"),
        **distributed_facts(),
        "job": os.environ.get("SLURM_JOB_ID"),
        "torch": torch.__version__,
        "debug_build": str(torch.version.debug),
        "cuda": torch.version.cuda,
        "hip": torch.version.hip,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }
    with contextlib.suppress(OSError):  # The working directory may have been removed.
        facts["directory"] = os.getcwd()
    return {key: os.fsencode(value) for key, value in facts.items() if value}


def note_rank() -> None:
    """Updates the facts after the process has joined a process group."""
    for key, value in distributed_facts().items():
        if value:
            _native.set_fact(key, os.fsencode(value))


def note_libraries() -> None:
    """Adds the versions of the well-known libraries that the job has imported."""
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    text = " ".join(f"{name}=={version}" for name, version in versions.items() if version)
    _native.set_fact("packages", os.fsencode(text))
