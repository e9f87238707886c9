#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

// The trace entries that are not PyTorch's ops: NaN alarms and compiled regions. The Python
// extension calls these on the job's threads. ops/names.h has the entries' names.
namespace torchrepro::recorder {

struct OpenOp;

// The first of the tensors that holds a NaN or an inf. It waits once for each device, and is not
// recorded. A device's error is the job's, and is thrown.
std::optional<size_t> first_non_finite(const std::vector<at::Tensor>& tensors);

// Whether work on any of the tensors would now go into a CUDA graph, and so has no values to read.
bool in_graph_capture(const std::vector<at::Tensor>& tensors);

// Records that this tensor is not finite, and that the job is about to be stopped because of it.
void note_alarm(const at::Tensor& tensor, const std::string& name);

// Kernels on this thread that bypass the dispatcher, from here to `end` or `fail`. Their inputs are
// saved as any op's are, and nothing that they may have written keeps its recorded bytes.
class CompiledRegion {
 public:
  CompiledRegion(const std::string& name, const std::vector<at::Tensor>& inputs,
                 std::vector<at::Tensor> written);
  CompiledRegion(const CompiledRegion&) = delete;
  CompiledRegion& operator=(const CompiledRegion&) = delete;
  ~CompiledRegion();

  void end(std::vector<at::Tensor> outputs);
  void fail(const std::string& message);

 private:
  std::unique_ptr<OpenOp> open_;
  std::vector<at::Tensor> written_;
};

}  // namespace torchrepro::recorder
