#pragma once

#include <unordered_map>

#include "formats/trace.h"

// Defines the Inductor graphs and CUDA graphs that a journal holds, and replaces their launches in
// a capture by their ops. The CaptureWriter calls this code in the collector's process.
namespace torchrepro::collector {

struct Graph {
  // An Inductor graph: see recorder/interception/kernel_launches.h.
  struct Compiled {
    std::string text;
    std::string call_sites;
    std::vector<std::string> constants;
  };
  // A CUDA graph. Its ops refer to the storages that they used while the graph was being built.
  struct CudaGraph {
    std::vector<Op> ops;
    // Maps a storage to its number in the graph: see journal::GraphStorage.
    std::unordered_map<uint32_t, uint64_t> numbers;
  };

  struct Triton {
    int64_t kernel = 0;  // The number of the kernel's source in the capture.
  };

  // The indices of the inputs that the graph writes to. A launch's results list these inputs again,
  // after the outputs.
  std::vector<int64_t> written;
  std::variant<Compiled, CudaGraph, Triton> body;
};

using Graphs = std::map<int64_t, Graph>;

// Replaces each kernel launch by the ops of its graph. A launch whose graph is unknown or cannot be
// parsed stays as an opaque launch, and its description says why. Call this function after
// `add_ending`.
void splice_graphs(Capture& capture, const Graphs& graphs);

}  // namespace torchrepro::collector
