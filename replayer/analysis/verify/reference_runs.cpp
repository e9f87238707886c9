#include "replayer/analysis/verify/reference_runs.h"

#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>

#include "replayer/analysis/verify/promotions.h"

namespace torchrepro::analysis {

const Output* find_counterpart(const std::vector<Output>& outputs, const Output& wanted) {
  const auto found = std::ranges::find(outputs, wanted.id, &Output::id);
  return found != outputs.end() && found->values.sizes() == wanted.values.sizes() &&
                 is_discrete(dtype_of(found->values)) == is_discrete(dtype_of(wanted.values))
             ? &*found
             : nullptr;
}

ReferenceRuns::ReferenceRuns(const Capture& ops, const CaseProperties& properties)
    : capture_(ops), properties_(properties), in_float64_(run(ops, DType::kFloat64)) {}

ReferenceRuns::Outputs ReferenceRuns::run(const Capture& ops, DType real,
                                          std::optional<Perturbation> perturbation) const {
  Capture wide = in_float_dtype(ops, real);
  auto generator = at::detail::createCPUGenerator(perturbation ? perturbation->seed : 0);
  for (size_t index = 0; index < wide.ops.size(); ++index) {
    for (size_t i = 0; i < wide.ops[index].snapshots.size(); ++i) {
      const Snapshot& given = ops.ops[index].snapshots[i];
      if (is_discrete(given.view.dtype) || given.bytes.empty()) continue;
      Snapshot& widened = wide.ops[index].snapshots[i];
      auto values = values_of(given).to(static_cast<c10::ScalarType>(widened.view.dtype));
      if (perturbation) {
        const double amount = perturbation->direction * properties_.roundoff_of(given.view.dtype);
        // A sampling kernel adds 1 to each coordinate of its grid, so even a coordinate near 0 has
        // the absolute error of 1.
        const Value* grid = find_argument(ops, ops.ops[index], "grid");
        values = grid != nullptr && *grid == Value{given.view}
                     ? values.add(random_errors(given.view.sizes, amount, generator))
                     : perturb(values, amount, generator);
      }
      widened.bytes = blob_of(values.contiguous());
    }
  }
  return run_case(wide);
}

std::vector<at::Tensor> ReferenceRuns::alternatives(const Output& expected) {
  if (!alternatives_) {
    alternatives_.emplace();
    for (const Capture& promoted : with_promoted_operands(capture_))
      alternatives_->push_back(run(promoted, DType::kFloat64));
    if (properties_.computes_positions && properties_.roundoff >= kFloat32Roundoff)
      alternatives_->push_back(run(capture_, DType::kFloat32));
  }
  std::vector<at::Tensor> tensors;
  for (const auto& outputs : *alternatives_) {
    if (const Output* same = outputs ? find_counterpart(*outputs, expected) : nullptr)
      tensors.push_back(same->values);
  }
  return tensors;
}

const Output* ReferenceRuns::in_own_dtypes(const Output& expected) {
  if (!in_own_dtypes_) in_own_dtypes_ = run_case(capture_).value_or(std::vector<Output>());
  return find_counterpart(*in_own_dtypes_, expected);
}

std::vector<at::Tensor> ReferenceRuns::perturbed(const Output& expected) {
  if (perturbed_.empty()) {
    for (const Perturbation perturbation : perturbations(Pairing::kFirstTwoMirrored))
      perturbed_.push_back(run(capture_, DType::kFloat64, perturbation));
  }
  std::vector<at::Tensor> tensors;
  for (const auto& outputs : perturbed_) {
    const Output* same = outputs ? find_counterpart(*outputs, expected) : nullptr;
    tensors.push_back(same != nullptr ? same->values : at::Tensor());
  }
  return tensors;
}

}  // namespace torchrepro::analysis
