#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <unordered_map>

#include "pytorch/ops/checks.h"
#include "replayer/scanner/plan.h"
#include "replayer/scanner/trial.h"

namespace torchrepro::scanner {

// The tensors of a batch, by the names of their fields.
using Fields = std::unordered_map<std::string, at::Tensor>;

// Says whether another batch has a capture's fault, without running the model. It runs recorded
// ops on the CPU, in a child of the job's process or in a job that `scan` has started.
class BatchCheck {
 public:
  // The question must outlive it.
  BatchCheck(const SampleRequest& question, Plan plan);

  Result check(const Fields& batch);

  [[nodiscard]] const Plan& plan() const { return plan_; }

 private:
  using Tensors = std::vector<at::Tensor>;
  enum class Place : uint8_t { kCpu, kMeta };

  void bind(const Fields& batch);
  [[nodiscard]] int64_t size_of(const TakenSize& size) const;
  [[nodiscard]] Op with_new_sizes(const PlanOp& step) const;
  [[nodiscard]] Tensors inputs_of(const PlanOp& step) const;
  Tensors call(const Op& op, const Tensors& inputs, Place place);
  Tensors call_without_values(const PlanOp& step, const Op& op, const Tensors& inputs);
  void run(const PlanOp& step);
  Result check_values();
  Result check_refusal();
  bool is_refused(const Op& op, const Tensors& inputs, Place place);

  const Capture& trace_;
  const BatchDefect& fault_;
  Plan plan_;
  std::optional<ops::CheckedOperand> operand_;
  Tensors tensors_;             // One for each node.
  std::vector<size_t> fields_;  // The nodes that a batch must fill.
  std::unordered_map<uint32_t, c10::OperatorHandle> handles_;
  // An op without values gives the same for the same shapes, and torch computes those slowly.
  std::map<Shape, Tensors> known_results_;
  std::map<Shape, bool> known_refusals_;
  std::optional<Place> refusal_place_;
};

}  // namespace torchrepro::scanner
