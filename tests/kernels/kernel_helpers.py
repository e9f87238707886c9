"""A helper that triton_faults.py calls through this module's name."""

import triton
import triton.language as tl


@triton.jit
def row_with_stride(table, row, stride):
    return table + row * stride + tl.arange(0, 8)
