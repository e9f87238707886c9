#pragma once

namespace simcuda {

// Has a Python process run python/simcuda_start.py soon. Does nothing in any other process.
void load_python_side();

}  // namespace simcuda
