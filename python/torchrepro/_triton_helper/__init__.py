"""The helper process in which a replay runs Triton kernels from a trusted capture.

replayer/engine/triton_helper.cpp starts the process, and describes the requests. Triton's
interpreter is a Python library, which is why this part of a replay is not in C++. No job ever
imports this package.

- `serving` answers the requests.
- `interpreter` adapts Triton's interpreter, and `launch` checks each access to memory.
- `search` finds an access outside a tensor and its cause, and `shrink` makes the launch small.
"""
