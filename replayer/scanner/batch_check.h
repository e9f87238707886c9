#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <unordered_map>

#include "pytorch/ops/checks.h"
#include "replayer/scanner/plan.h"
#include "replayer/scanner/trial.h"

namespace torchrepro::scanner {

// Maps the name of each field of a batch to its tensor.
using Fields = std::unordered_map<std::string, at::Tensor>;

// Checks whether a new batch has the same defect as a capture's batch, without running the model.
// It runs the ops of a Plan on the CPU or the meta device. python/samples/ uses it on one thread,
// in a forked child of the failed job or in a job that `scan` has started.
class BatchCheck {
 public:
  // The request must outlive the BatchCheck.
  BatchCheck(const SampleRequest& request, Plan plan);

  Result check(const Fields& batch);

  [[nodiscard]] const Plan& plan() const { return plan_; }

 private:
  using Tensors = std::vector<at::Tensor>;
  enum class Backend : uint8_t { kCpu, kMeta };

  void bind(const Fields& batch);
  [[nodiscard]] int64_t size_of(const TakenSize& size) const;
  [[nodiscard]] Op with_new_sizes(const PlanOp& plan_op) const;
  [[nodiscard]] Tensors inputs_of(const PlanOp& plan_op) const;
  Tensors call(const Op& op, const Tensors& inputs, Backend backend);
  Tensors call_without_values(const PlanOp& plan_op, const Op& op, const Tensors& inputs);
  void run(const PlanOp& plan_op);
  [[nodiscard]] at::Tensor bad_elements_in(const at::Tensor& values) const;
  Result check_values();
  Result check_arguments();
  bool is_rejected(const Op& op, const Tensors& inputs, Backend backend);

  const Capture& trace_;
  const BatchDefect& defect_;
  Plan plan_;
  std::optional<ops::CheckedOperand> operand_;
  Tensors tensors_;             // Holds the current tensor of each node of the plan.
  std::vector<size_t> fields_;  // Lists the nodes that a batch must fill.
  std::unordered_map<uint32_t, c10::OperatorHandle> handles_;
  // These cache the outcomes of ops without values. Such an outcome depends only on shapes and
  // dtypes, and torch's meta kernels are slow.
  std::map<Shape, Tensors> known_results_;
  std::map<Shape, bool> known_rejections_;
  std::optional<Backend> rejection_backend_;
};

}  // namespace torchrepro::scanner
