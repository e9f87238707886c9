"""Finds the models whose parameters a job's optimizers train.

Only the forked child that describes a training state loads this module. The child may change its
own copy of the job's objects, but must not call CUDA.
"""

from typing import Any

import torch
from torch import nn

from . import _trained_objects
from ._model_names import is_a

_FSDP1 = ("torch.distributed.fsdp", "FullyShardedDataParallel")
_DEEPSPEED = ("deepspeed.runtime.engine", "DeepSpeedEngine")


class UnsupportedError(Exception):
    """The job's state cannot be rescued. The message completes "Nothing was rescued: ..."."""


def _show_shards(module: Any) -> None:
    """Puts FSDP2's shards back in place of the gathered parameters of an interrupted pass.

    FSDP's own hook would do that in `state_dict()`, but the hook also frees device memory.
    """
    state = module._get_fsdp_state()
    for group in getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]:
        if group is not None:
            for parameter in group.fsdp_params:
                parameter._setattr_on_modules(parameter.sharded_param)
            group._sharded_state = type(group._sharded_state).SHARDED


def find(trained: set[int]) -> list[nn.Module]:
    """Returns the outermost modules that hold the parameters with these ids, the largest first."""
    # A module whose constructor has raised may lack its attributes.
    modules = [one for one in _trained_objects.instances_of(nn.Module) if "_modules" in vars(one)]
    for module in modules:
        if is_a(module, *_FSDP1):
            raise UnsupportedError("FullyShardedDataParallel is not supported, only `fully_shard`")
        if is_a(module, *_DEEPSPEED):
            raise UnsupportedError("DeepSpeed is not supported")
        if is_a(module, "torch.distributed.fsdp", "FSDPModule"):
            _show_shards(module)
    # torch.compile's graphs refer to the job's modules and parameters, but are no part of the job.
    models = [
        one for one in modules if not (isinstance(one, torch.fx.GraphModule) and _is_compiled(one))
    ]
    children = {id(child) for one in models for child in one._modules.values()}
    outermost = [one for one in models if id(one) not in children]
    held = {id(one): {id(p): p.numel() for p in one.parameters()} for one in outermost}

    def size(module: nn.Module) -> tuple[int, int]:
        counts = held[id(module)]
        return sum(counts[key] for key in counts.keys() & trained), sum(counts.values())

    roots, missing = [], set(trained)
    for module in sorted(outermost, key=size, reverse=True):
        if missing & held[id(module)].keys():
            roots.append(module)
            missing -= held[id(module)].keys()
    return roots


def _is_compiled(graph: nn.Module) -> bool:
    return any(key.startswith("dynamo") for key in getattr(graph, "meta", {}))
