#pragma once

#include "replayer/analysis/divergence.h"
#include "replayer/analysis/samples/origin.h"

// Stores in a capture what a diagnosis found with the whole model, while the job's memory could
// still be read. A later diagnosis gives these findings although the capture lacks the weights.
namespace torchrepro {

// The members after `op` are those of a Diagnosis.
struct ModelFindings {
  size_t op = 0;  // The op that failed.
  Origin origin;
  Recomputation recomputation;
  // For a NaN check, this is the failure itself, and `op` is the op that made the value.
  std::optional<Failed> first_nan;
  std::optional<KernelFault> fault;  // Set if the kernel of `op` faulted.
};

void store_findings(Capture& capture, const ModelFindings& findings);

// Returns the stored findings if they are about this failure. Throws InputError if they are
// damaged.
std::optional<ModelFindings> stored_findings(const Capture& capture, const Failed& failure);

// Returns the stored fault of a kernel, if there is one.
std::optional<Failed> stored_fault(const Capture& capture);

// Returns the stored cause of the value at the capture's NaN check, if there is one.
std::optional<Failed> stored_first_nan(const Capture& capture);

}  // namespace torchrepro
