#pragma once

#include <unordered_map>

#include "formats/trace.h"

// The graphs that a journal defines, and how they take the place of their entries in a capture.
namespace torchrepro::collector {

struct Graph {
  // See recorder/interception/kernel_launches.h.
  struct Compiled {
    std::string text;
    std::string call_sites;
    std::vector<std::string> constants;
  };
  // Its ops name the storages that they had while it was captured.
  struct Captured {
    std::vector<Op> ops;
    std::unordered_map<uint32_t, uint64_t> numbers;  // As in journal::GraphStorage.
  };

  std::vector<int64_t> written;  // The inputs that come again, after the outputs, in its results.
  std::variant<Compiled, Captured> body;
};

using Graphs = std::map<int64_t, Graph>;

// Replaces each entry for unseen kernels by the ops of its graph, so that the capture holds only
// ops. An entry whose graph is not known, or not understood, stays and says why. Call it after
// `add_ending`.
void splice_graphs(Capture& capture, const Graphs& graphs);

}  // namespace torchrepro::collector
