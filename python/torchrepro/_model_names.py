"""Names a model's tensors as they would be named without DDP, torch.compile and sharding.

The forked child that describes a training state loads this module, and so does `restore`.
"""

import sys
from typing import Any

import torch
from torch import nn

_WRAPPER_ATTRIBUTES = ("_orig_mod", "_checkpoint_wrapped_module")


def is_a(value: object, module: str, name: str) -> bool:
    """Returns whether the value is an instance of a class, without importing the class's module."""
    found = vars(sys.modules[module]).get(name) if module in sys.modules else None
    return found is not None and isinstance(value, found)


def wrappers_and_model(module: nn.Module) -> list[nn.Module]:
    """Returns the wrappers around a model, from the outside in, and then the model itself."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return [module, *wrappers_and_model(module.module)]
    inner = module._modules.get("_orig_mod")
    return [module] if inner is None else [module, *wrappers_and_model(inner)]


def plain_name(key: str) -> str:
    """Returns a key of `state_dict()` without the parts that wrappers of submodules add."""
    return ".".join(part for part in key.split(".") if part not in _WRAPPER_ATTRIBUTES)


def is_sharded(tensor: object) -> bool:
    return is_a(tensor, "torch.distributed.tensor", "DTensor")


def local_part(tensor: Any) -> torch.Tensor:
    """Returns this rank's shard of a DTensor, or any other tensor as it is."""
    local: torch.Tensor = tensor._local_tensor if is_sharded(tensor) else tensor
    return local


def sharding_of(tensor: Any) -> str:
    """Describes how a DTensor is divided among the ranks. The text is empty for other tensors."""
    if not is_sharded(tensor):
        return ""
    placements = ", ".join(map(str, tensor.placements))
    return f"{list(tensor.shape)} as {placements} over {list(tensor.device_mesh.shape)} ranks"
