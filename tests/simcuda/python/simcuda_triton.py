"""Gives Triton a driver whose kernels run in Triton's interpreter, on simulated device memory.

Triton's own code still binds the arguments, evaluates the grid and autotunes.
"""

import functools
import inspect
import itertools
from types import SimpleNamespace

MOST_PROGRAMS = (2**31 - 1, 65535, 65535)
ERRORS = {1: "invalid argument", 700: "an illegal memory access was encountered"}


@functools.cache
def interpreter():
    """Returns Triton's interpreter, changed to take device addresses."""
    import numpy as np
    import triton.language as tl
    from simcuda_kernels import on_host
    from triton.runtime import JITFunction, interpreter

    real = interpreter._interpreter
    interpreter._interpreter = SimpleNamespace(
        load=lambda at, mask, other, dtype: real.load(
            on_host(at, dtype.itemsize, mask), mask, other, dtype
        ),
        store=lambda at, value, mask: real.store(on_host(at, value.itemsize, mask), value, mask),
        atomic_rmw=lambda kind, at, value, mask, order: real.atomic_rmw(
            kind, on_host(at, value.itemsize, mask), value, mask, order
        ),
        atomic_cas=lambda at, old, new, order: real.atomic_cas(
            on_host(at, new.itemsize), old, new, order
        ),
    )
    interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    tl.tensor.__index__ = lambda self: int(self.handle.data.item())
    rewritten = functools.cache(lambda fn: interpreter.FunctionRewriter(fn).rewrite_ast())
    JITFunction.__call__ = lambda self, *args, **kwargs: rewritten(self.fn)(*args, **kwargs)
    np.seterr(all="ignore")
    return interpreter


def as_argument(parameter, value):
    import numpy as np
    import triton.language as tl

    if parameter.is_constexpr:
        return tl.constexpr(value)
    if isinstance(value, float):
        return tl.tensor(
            interpreter().TensorHandle(np.array([value], np.float32), tl.float32), tl.float32
        )
    return interpreter()._implicit_cvt(value)


class InterpretedKernel:
    """Takes the place of a compiled kernel."""

    function = packed_metadata = None

    def __init__(self, source, checks_asserts):
        self.source, self.checks_asserts = source, checks_asserts

    def launch_metadata(self, *_):
        return None

    def run_programs(self, grid, arguments):
        import simcuda_kernels

        builder = interpreter().interpreter_builder
        builder.options = type(builder.options)(debug=self.checks_asserts, sanitize_overflow=False)
        builder.set_grid_dim(*grid)
        for program in itertools.product(*map(range, grid)):
            builder.set_grid_idx(*program)
            try:
                self.source(*arguments)
            except AssertionError as error:
                if inspect.trace()[-1].function != "create_assert":
                    raise
                raise simcuda_kernels.Fault(simcuda_kernels.ASSERT) from error

    def run(self, x, y, z, *rest):
        import simcuda_kernels

        values = rest[len(rest) - len(self.source.params) :]
        arguments = list(map(as_argument, self.source.params, values))
        if any(size > most for size, most in zip((x, y, z), MOST_PROGRAMS)):
            status = 1
        else:
            status = simcuda_kernels.launch(lambda: self.run_programs((x, y, z), arguments))
        if status != 0:
            raise RuntimeError(f"Triton Error [CUDA]: {ERRORS.get(status, f'error {status}')}")


def compile_kernel(source, key, signature, device, constants, options, *_, **__):
    kernel = source.device_caches[device][0][key] = InterpretedKernel(source, options.debug)
    return kernel


def time_kernel(launch, quantiles):
    """Stands in for the autotuner's benchmark. There is no timing, so the first choice wins."""
    import torch

    launch()
    torch.cuda.synchronize()
    return [1.0 for _ in quantiles]


def install():
    import torch
    from triton.backends.compiler import GPUTarget
    from triton.runtime import autotuner, jit

    active = SimpleNamespace(
        get_current_device=lambda: torch.cuda.current_device(),
        get_current_stream=lambda device: torch.cuda.current_stream(device).cuda_stream,
        get_current_target=lambda: GPUTarget("cuda", 80, 32),
        get_benchmarker=lambda: time_kernel,
    )
    jit.driver = autotuner.driver = SimpleNamespace(active=active)
    jit.JITFunction._do_compile = compile_kernel
