"""What a capture says of its process: formats/facts.h has the keys."""

import contextlib
import os
import platform
import sys
import sysconfig

import torch

from . import _native

_LIBRARIES = ["numpy", "triton", "torchvision", "transformers", "accelerate", "lightning"]


def place_in_job() -> dict[str, str | None]:
    variables = {"rank": "RANK", "world_size": "WORLD_SIZE", "master_port": "MASTER_PORT"}
    place = {key: os.environ.get(name) for key, name in variables.items()}
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        place["rank"] = str(distributed.get_rank())
        place["world_size"] = str(distributed.get_world_size())
    return place


def at_start(program: str | None = None) -> dict[str, bytes]:
    facts = {
        "program": program or (sys.argv[0] if sys.argv else None),
        "standard_library": sysconfig.get_path("stdlib"),
        **place_in_job(),
        "job": os.environ.get("SLURM_JOB_ID"),
        "torch": torch.__version__,
        "debug_build": str(torch.version.debug),
        "cuda": torch.version.cuda,
        "hip": torch.version.hip,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }
    with contextlib.suppress(OSError):  # It may have been removed.
        facts["directory"] = os.getcwd()
    return {key: os.fsencode(value) for key, value in facts.items() if value}


def note_rank() -> None:
    for key, value in place_in_job().items():
        if value:
            _native.set_fact(key, os.fsencode(value))


def note_libraries() -> None:
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    text = " ".join(f"{name}=={version}" for name, version in versions.items() if version)
    _native.set_fact("packages", os.fsencode(text))
