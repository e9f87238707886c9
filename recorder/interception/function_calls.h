#pragma once

#include <ATen/core/Tensor.h>

#include "recorder/triggers/stream_marks.h"

namespace torchrepro::recorder {

// Puts marks around one call of a custom torch.autograd.Function, for the lifetime of the object.
// Such a function is where an extension usually launches the kernels that the recorder cannot see.
// The Python extension creates the object on the calling thread.
class OpenFunctionCall {
 public:
  // Each tensor comes with its index among the call's arguments.
  using Tensors = c10::SmallVector<std::pair<const c10::TensorImpl*, uint32_t>, 8>;

  OpenFunctionCall(std::string_view name, bool is_backward, Tensors tensors);
  OpenFunctionCall(const OpenFunctionCall&) = delete;
  OpenFunctionCall& operator=(const OpenFunctionCall&) = delete;
  ~OpenFunctionCall() { end(); }

  void end();

 private:
  StreamMarks::OpenFunction open_;
  const void* recording_ = nullptr;
};

}  // namespace torchrepro::recorder
