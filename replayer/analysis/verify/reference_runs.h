#pragma once

#include "replayer/analysis/verify/case_properties.h"
#include "replayer/analysis/verify/cases.h"

// Runs a case on the CPU in each of the ways whose outputs Reference compares with. Use it in a
// child process, after replayer::enter_mode.
namespace torchrepro::analysis {

// The constructor runs the case in float64. Each other run is made when it is first needed, since
// most outputs match the float64 run closely. The case and its properties must outlive this object.
class ReferenceRuns {
 public:
  using Outputs = std::optional<std::vector<Output>>;  // Absent if an op did not run.

  ReferenceRuns(const Capture& ops, const CaseProperties& properties);

  [[nodiscard]] const Outputs& in_float64() const { return in_float64_; }

  // Returns the counterpart of `expected` from each float64 run with perturbed inputs. A tensor is
  // undefined if its run failed or gave another shape.
  std::vector<at::Tensor> perturbed(const Output& expected);

  // Returns the counterparts of `expected` from the other valid ways to compute the case: with
  // promoted operands (see promotions.h), and with positions computed in float32.
  std::vector<at::Tensor> alternatives(const Output& expected);

  // Returns the counterpart of `expected` from a run in the case's own dtypes, or null.
  const Output* in_own_dtypes(const Output& expected);

 private:
  [[nodiscard]] Outputs run(const Capture& ops, DType real,
                            std::optional<Perturbation> perturbation = std::nullopt) const;

  const Capture& capture_;
  const CaseProperties& properties_;
  Outputs in_float64_;
  std::vector<Outputs> perturbed_;
  std::optional<std::vector<Outputs>> alternatives_;
  Outputs in_own_dtypes_;
};

inline DType dtype_of(const at::Tensor& tensor) { return static_cast<DType>(tensor.scalar_type()); }

// Returns the output with the same id as `wanted`. Returns null if there is none, if its shape
// differs, or if only one of the two outputs is floating-point.
const Output* find_counterpart(const std::vector<Output>& outputs, const Output& wanted);

}  // namespace torchrepro::analysis
