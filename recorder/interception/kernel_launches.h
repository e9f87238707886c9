#pragma once

#include <ATen/core/ivalue.h>

#include <memory>
#include <string>
#include <vector>

#include "formats/kinds.h"

// Enters kernels that bypass the dispatcher in the trace: Inductor's, Triton's and those of a CUDA
// graph. Each call is one entry, which the collector replaces by the graph's ops if it has them.
// The Python extension calls these on the job's threads, with the GIL.
namespace torchrepro::recorder {

class CudaGraphOps;
class Recording;
struct OpenOp;

// A graph that Inductor has compiled. It is written to a journal when it first runs.
class CompiledGraph {
 public:
  struct Description {
    std::string text;                    // As Inductor prints it.
    std::string call_sites;              // See collector/graphs/call_sites.h.
    std::vector<std::string> constants;  // Their tensors follow the inputs of each call.
    std::vector<int64_t> written;        // The inputs that it writes to.
    bool backward = false;
  };

  explicit CompiledGraph(Description description);

  // 0 if the journal has no room for it.
  uint32_t id_in(Recording& recording);

  [[nodiscard]] const Description& description() const { return description_; }
  [[nodiscard]] int64_t op_count() const { return op_count_; }

 private:
  Description description_;
  int64_t op_count_;
  const Recording* defined_in_ = nullptr;
  uint32_t id_ = 0;
};

// A torch.cuda.CUDAGraph, from the start of its capture.
class CudaGraph {
 public:
  CudaGraph();
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  ~CudaGraph();

  void end_capture();

 private:
  friend class OpenLaunch;

  std::shared_ptr<CudaGraphOps> captured_;
  Recording* recording_ = nullptr;  // Whose operators and frames its ops name.
  bool capturing_ = true;
  uint32_t id_ = 0;
};

// One call, from here to `end` or `fail`. Its inputs are saved as any op's are, and nothing that it
// may have written keeps its recorded bytes.
class OpenLaunch {
 public:
  // Kernels of which nothing is known but their tensor arguments.
  OpenLaunch(LaunchKind kind, const std::string& name, std::vector<c10::IValue> inputs,
             std::vector<at::Tensor> written);
  OpenLaunch(CompiledGraph& graph, const std::vector<c10::IValue>& inputs);
  // Null for a graph whose capture was not recorded.
  explicit OpenLaunch(const CudaGraph* graph);
  OpenLaunch(const OpenLaunch&) = delete;
  OpenLaunch& operator=(const OpenLaunch&) = delete;
  ~OpenLaunch();

  // For a call whose writes are all known. Triton's interpreter copies every argument back onto
  // itself, and those ops must not count as writes.
  void ignore_ops_inside();

  void end(const std::vector<c10::IValue>& outputs);
  void fail(const std::string& message);

 private:
  struct Entry;
  void begin(const Entry& entry);
  void leave() const;
  void forget_written(Recording& recording);

  std::unique_ptr<OpenOp> open_;
  std::vector<at::Tensor> written_;
  std::vector<const c10::StorageImpl*>
      kept_;  // Sorted. An output that lies in one is a view of it.
  bool writes_anywhere_ = false;
  bool ignores_ops_inside_ = false;
  uint64_t optimizer_ = 0;  // The key of a CUDA graph that holds an optimizer's step.
};

}  // namespace torchrepro::recorder
