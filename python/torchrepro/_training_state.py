"""Describes a failed process's training state to the collector, which writes the rescue.

Only a forked child of the process loads this module (see python/native/sample_child.h). The child
must not call CUDA, so it gives each tensor's address, and the collector reads the bytes.
recorder/collector/rescue/training_state.h defines the description.
"""

import contextlib
import json
import os
import sys
import threading
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import torch
from torch import nn
from torch.optim import Optimizer

from . import _native, _optimizers_at_step, _plain_values, _root_modules, _trained_objects
from ._model_names import is_a, local_part, plain_name, sharding_of, wrappers_and_model
from ._root_modules import UnsupportedError

_RUNNING_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


@dataclass
class _File:
    """One safetensors file of the rescue. `restore` reads `details` from the file's metadata."""

    name: str
    part: str
    tensors: list[dict[str, Any]] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


def _numbered(stem: str, index: int) -> str:
    return stem if index == 0 else f"{stem}-{index + 1}"


def _parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _is_replicated(root: nn.Module) -> bool:
    """Returns whether DDP gives every rank of the job the same copy of this model."""
    return any(
        isinstance(wrapper, nn.parallel.DistributedDataParallel)
        and wrapper.process_group.size() == torch.distributed.get_world_size()
        and not wrapper.parameters_to_ignore
        for wrapper in wrappers_and_model(root)
    )


class _Description:
    """Collects the files of a rescue. `inline` takes the bytes that exist only in the child."""

    def __init__(self, optimizers: list[Optimizer], inline: BinaryIO) -> None:
        self.files: list[_File] = []
        self.texts: dict[str, str] = {}
        self.caveats: list[str] = []
        self._inline = inline
        self._trained = {id(p): p for one in optimizers for p in _parameters_of(one)}
        self._places: dict[int, tuple[str, str]] = {}  # The file and name of each parameter's id.
        self.roots = _root_modules.find(set(self._trained))

    def _add_tensor(
        self, file: _File, name: str, tensor: torch.Tensor, role: str, *, is_new: bool = False
    ) -> None:
        if sharding := sharding_of(tensor):
            file.details.setdefault("shardings", {})[name] = sharding
        tensor = local_part(tensor)
        is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        if not is_plain or tensor.layout != torch.strided or tensor.is_nested or tensor.is_conj():
            kind = "tensor with a special layout" if is_plain else type(tensor).__name__
            raise UnsupportedError(f"`{name}` is a {kind}, which a rescue cannot hold")
        if tensor.device.type not in ("cpu", "cuda"):
            raise UnsupportedError(f"`{name}` lies on the device {tensor.device.type}")
        is_inline = is_new and tensor.is_cpu
        if is_inline:
            tensor = tensor.detach().clone(memory_format=torch.contiguous_format)
        storage = tensor.untyped_storage()
        file.tensors.append(
            {
                "name": name,
                "role": role,
                "dtype": str(tensor.dtype).removeprefix("torch."),
                "sizes": list(tensor.shape),
                "strides": tensor.stride(),
                "offset": tensor.storage_offset(),
                "gpu": tensor.get_device(),
                "is_inline": is_inline,
                "storage": self._inline.tell() if is_inline else storage.data_ptr(),
                "storage_size": storage.nbytes(),
            }
        )
        if is_inline:
            self._inline.write(bytes(tensor.reshape(-1).view(torch.uint8).tolist()))

    def add_model(self, name: str, model: nn.Module) -> None:
        file = _File(name, "model", details={"class": type(model).__name__, "values": {}})
        self.files.append(file)
        # A hook of `state_dict` may compute a tensor, which the job's process then does not have.
        owned = [*model.parameters(), *model.buffers()]
        storages = {local_part(one).untyped_storage()._cdata for one in owned if _has_storage(one)}

        def store(key: str, tensor: torch.Tensor) -> None:
            role = "buffer"
            if id(tensor) in self._trained:
                role = "trained"
                self._places.setdefault(id(tensor), (name, key))
            elif isinstance(tensor, nn.Parameter):
                role = "frozen"
            elif key.endswith(_RUNNING_STATISTICS):
                role = "statistics"
            is_new = _has_storage(tensor) and (
                local_part(tensor).untyped_storage()._cdata not in storages
            )
            self._add_tensor(file, key, tensor, role, is_new=is_new)

        state = {plain_name(key): value for key, value in model.state_dict(keep_vars=True).items()}
        for key, value in state.items():
            try:
                encoded = _plain_values.encode(value, key, store)
            except TypeError as problem:
                self.caveats.append(f"{problem}.")
                encoded = {"left_out": True}
            if not isinstance(value, torch.Tensor):
                file.details["values"][key] = encoded
        if extra := [key for key in state if key.endswith("_extra_state")]:
            self.caveats.append(f"`{extra[0]}` has its value at the failure, not at the last step.")
        if name == "model" and "shardings" not in file.details:
            # The files for Hugging Face's loaders are a convenience, and `restore` needs none.
            with contextlib.suppress(Exception):
                self._add_hugging_face_files(model, state)

    def _add_hugging_face_files(self, model: Any, state: dict[str, Any]) -> None:
        if is_a(model, "peft.peft_model", "PeftModel"):
            adapter = model.active_adapter
            weights = sys.modules["peft"].get_peft_model_state_dict(
                model, state, adapter, save_embedding_layers=False
            )
            known = {id(value) for value in state.values()}
            file = _File("adapter_model", "model")
            for key, tensor in weights.items():
                role = "trained" if id(tensor) in self._trained else "buffer"
                self._add_tensor(file, key, tensor, role, is_new=id(tensor) not in known)
            config = {**model.peft_config[adapter].to_dict(), "inference_mode": True}
            self.texts["adapter_config.json"] = json.dumps(config, indent=2, default=sorted)
            self.files.append(file)
        elif is_a(model, "transformers.modeling_utils", "PreTrainedModel"):
            model.config.architectures = [type(model).__name__]
            self.texts["config.json"] = model.config.to_json_string()

    def add_loose_parameters(self) -> None:
        """Adds the trained tensors that belong to no module."""
        file = _File("parameters", "model")
        for key, parameter in self._trained.items():
            if key not in self._places:
                name = str(len(file.tensors))
                self._places[key] = (file.name, name)
                self._add_tensor(file, name, parameter, "trained")
        if file.tensors:
            self.files.append(file)

    def describe_optimizer(self, name: str, optimizer: Optimizer) -> _File:
        if is_a(optimizer, "torch.distributed.optim", "ZeroRedundancyOptimizer"):
            raise UnsupportedError("ZeroRedundancyOptimizer is not supported")
        file = _File(name, "optimizer")

        def encode(value: object, key: str) -> Any:
            return _plain_values.encode(
                value, key, lambda name, tensor: self._add_tensor(file, name, tensor, "optimizer")
            )

        groups, states = [], []
        others: dict[object, object] = {}
        for index, group in enumerate(optimizer.param_groups):
            # A function, such as a schedule, is part of the job's code and not of its state.
            options = {k: v for k, v in group.items() if k != "params" and not callable(v)}
            places = [self._places[id(parameter)] for parameter in group["params"]]
            groups.append({"options": encode(options, f"group{index}"), "parameters": places})
        for key, state in optimizer.state.items():
            if id(key) in self._places:
                place = self._places[id(key)]
                states.append([place, encode(state, ".".join(place))])
            elif not isinstance(key, torch.Tensor):
                others[key] = state
        file.details |= {"class": type(optimizer).__name__, "groups": groups, "states": states}
        file.details["others"] = encode(others, "state")
        return file

    def add_scaler(self, scaler: Any) -> None:
        details = {
            "growth_factor": scaler.get_growth_factor(),
            "backoff_factor": scaler.get_backoff_factor(),
            "growth_interval": scaler.get_growth_interval(),
        }
        file = _File("scaler", "scaler", details=details)
        self._add_tensor(file, "scale", scaler._scale, "scaler")
        self._add_tensor(file, "_growth_tracker", scaler._growth_tracker, "scaler")
        self.files.append(file)


def _has_storage(tensor: torch.Tensor) -> bool:
    return local_part(tensor).layout == torch.strided


def _describe(finished: int, inline: BinaryIO) -> dict[str, Any]:
    # A job that has just replaced its optimizer has not called the new one.
    optimizers = _native.used_optimizers() or _trained_objects.instances_of(Optimizer)
    if not optimizers:
        raise UnsupportedError("the job had no `torch.optim` optimizer left when it failed")
    found = _Description(optimizers, inline)
    for index, root in enumerate(found.roots):
        found.add_model(_numbered("model", index), wrappers_and_model(root)[-1])
    found.add_loose_parameters()
    optimizer_problem = ""
    try:
        _optimizers_at_step.roll_back(optimizers, finished)
        found.files += [
            found.describe_optimizer(_numbered("optimizer", index), optimizer)
            for index, optimizer in enumerate(optimizers)
        ]
        found.caveats += _optimizers_at_step.caveats(optimizers, finished)
    except (UnsupportedError, TypeError) as problem:
        optimizer_problem = str(problem)
    scalers = [one for one in _trained_objects.scalers if one._scale is not None]
    if scalers:
        found.add_scaler(scalers[-1])
    is_sharded = any("shardings" in file.details for file in found.files)
    is_alone = not torch.distributed.is_available() or not torch.distributed.is_initialized()
    return {
        "files": [{**vars(file), "details": json.dumps(file.details)} for file in found.files],
        "texts": found.texts,
        "caveats": found.caveats,
        "optimizer_problem": optimizer_problem,
        "has_stock_optimizers": all(
            type(one).step.__module__.startswith("torch.optim.") for one in optimizers
        ),
        "is_sharded": is_sharded,
        "is_replicated": not is_sharded
        and bool(found.roots)
        and not is_alone
        and all(map(_is_replicated, found.roots)),
        "local_ranks": int(os.environ.get("LOCAL_WORLD_SIZE", 0)),
    }


def respond(request_file: int, response_file: int) -> None:
    """Reads the number of finished steps from one descriptor, and responds on the other."""
    _native.finish(0)  # Otherwise the child's first op would begin a recording.
    # Some imports fail once Python has begun to shut down, as the parent may have.
    threading._SHUTTING_DOWN = False  # type: ignore[attr-defined]
    torch.set_num_threads(1)  # A forked child lacks the threads of its parent's pool.
    with open(response_file, "wb", closefd=False) as response:
        try:
            description = _describe(int(os.pread(request_file, 32, 0)), response)
        except UnsupportedError as problem:
            description = {"refusal": str(problem)}
        except Exception as error:
            description = {"refusal": f"the state could not be listed: {error!r}"}
        response.write(b"\n" + json.dumps(description).encode())
