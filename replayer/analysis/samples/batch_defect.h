#pragma once

#include "replayer/analysis/diagnosis.h"

// Joins what a replay has found to what the failed process found out about its samples.
namespace torchrepro {

// Sets the diagnosis's `fault` and `findings`. Samples that were found by trial take the place of
// those that the trace names. A DataLoader's error that a sample explains becomes the failure.
void add_fault(const Capture& capture, Diagnosis& diagnosis);

// For a shape or dtype error. Empty if there are none.
std::vector<int64_t> suspects_of(const Diagnosis& diagnosis);

// The samples that hold the bad values, or else the suspects.
std::vector<int64_t> blamed_samples(const Diagnosis& diagnosis);

// The loader that the diagnosis's samples or suspects count in, or null.
const Loader* loader_behind(const Capture& capture, const Diagnosis& diagnosis);

enum class Scope : uint8_t {
  kNotOfSamples,  // The model, the loop or the collator made the fault, or no loader is known.
  kUnknown,
  kOfSamples,  // There is evidence that single samples have it.
};

Scope scope_of(const Diagnosis& diagnosis);

}  // namespace torchrepro
