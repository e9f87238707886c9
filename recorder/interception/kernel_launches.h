#pragma once

#include <ATen/core/ivalue.h>

#include <memory>
#include <string>
#include <vector>

#include "formats/trace.h"

// Enters kernel launches that bypass the dispatcher in the trace: Inductor graphs, Triton kernels
// and CUDA graphs. Each launch is one entry, which the collector replaces with the graph's ops if
// it has them. The Python extension uses these classes on the job's threads, with the GIL held.
namespace torchrepro::recorder {

class CudaGraphOps;
class Recording;
struct OpenOp;

// A graph that Inductor has compiled. The graph is written to a journal when it first runs.
class CompiledGraph {
 public:
  struct Description {
    std::string text;        // The graph as Inductor prints it.
    std::string call_sites;  // See collector/graphs/call_sites.h.
    // The constants' names. Their tensors follow each call's inputs.
    std::vector<std::string> constants;
    std::vector<int64_t> written;  // The indices of the inputs that the graph writes to.
    bool backward = false;
  };

  explicit CompiledGraph(Description description);

  // Returns the graph's id in this recording, or 0 if the journal has no room for the graph.
  uint32_t id_in(Recording& recording);

  [[nodiscard]] const Description& description() const { return description_; }
  [[nodiscard]] int64_t op_count() const { return op_count_; }

 private:
  Description description_;
  int64_t op_count_;
  const Recording* defined_in_ = nullptr;
  uint32_t id_ = 0;
};

// The source of a Triton kernel, which is written to a journal when the kernel first runs.
class TritonSource {
 public:
  explicit TritonSource(TritonKernel kernel);

  // Returns the source's id in this recording, or 0 if the journal has no room for the source.
  uint32_t id_in(Recording& recording);

  [[nodiscard]] const TritonKernel& kernel() const { return kernel_; }

 private:
  TritonKernel kernel_;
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

  // Returns the tensors that the job must keep alive for the graph, each with a number. Call
  // `note_freed` with that number at the moment when the job frees the tensor's storage.
  std::vector<std::pair<size_t, at::Tensor>> end_capture();
  void note_freed(size_t number);

 private:
  friend class OpenLaunch;

  std::shared_ptr<CudaGraphOps> ops_;
  // The recording whose operators and frames the graph's ops refer to.
  Recording* recording_ = nullptr;
  bool capturing_ = true;
  uint32_t id_ = 0;
};

// One kernel launch, from construction until `end` or `fail`. The launch's inputs are saved as an
// op's inputs are, and every storage that the launch may have written is invalidated.
class OpenLaunch {
 public:
  // Begins a launch of compiled code, of which only the tensor arguments are known.
  OpenLaunch(const std::string& name, std::vector<c10::IValue> inputs,
             std::vector<at::Tensor> written);
  // See TritonCall for `arguments` and `grid`. Without `is_repeatable`, some of the tensors stand
  // for other objects, such as descriptors.
  OpenLaunch(TritonSource& source, const std::vector<c10::IValue>& arguments, const Shape& grid,
             bool is_repeatable);
  OpenLaunch(CompiledGraph& graph, const std::vector<c10::IValue>& inputs);
  // Begins a launch of a CUDA graph. `graph` is null if the graph's capture was not recorded.
  explicit OpenLaunch(const CudaGraph* graph);
  OpenLaunch(const OpenLaunch&) = delete;
  OpenLaunch& operator=(const OpenLaunch&) = delete;
  ~OpenLaunch();

  void end(const std::vector<c10::IValue>& outputs);
  void fail(const std::string& message);

 private:
  struct Entry;
  void begin(const Entry& entry);
  void drop_blank_outputs(std::vector<c10::IValue>& inputs);
  void leave() const;
  void forget_written(Recording& recording);

  std::unique_ptr<OpenOp> open_;
  std::vector<at::Tensor> written_;
  // The inputs' storages, sorted. An output in one of them is a view of that input.
  std::vector<const c10::StorageImpl*> input_storages_;
  bool writes_anywhere_ = false;
  bool ignores_ops_inside_ = false;
  // The optimizer key of a CUDA graph that holds an optimizer's step, or 0.
  uint64_t optimizer_ = 0;
};

}  // namespace torchrepro::recorder
