#pragma once

#include "replayer/analysis/diagnosis.h"

// Combines a replay's findings with what the failed process learned when it fetched the batch's
// samples again. The diagnosis, the reports and `scan` call these functions, which run no op.
namespace torchrepro {

// Sets the diagnosis's `defect` and `findings`. Samples that the failed process found by trial
// replace the samples that were derived from the trace. If a sample explains a DataLoader's error,
// that error becomes the diagnosis's failure.
void add_batch_defect(const Capture& capture, Diagnosis& diagnosis);

// Returns the samples that are suspected of causing a shape or dtype error, if there are any.
std::vector<int64_t> suspects_of(const Diagnosis& diagnosis);

// Returns the samples that hold the bad values, or else the suspects.
std::vector<int64_t> blamed_samples(const Diagnosis& diagnosis);

// Returns the loader whose dataset the blamed sample indices refer to, or null.
const Loader* loader_behind(const Capture& capture, const Diagnosis& diagnosis);

// Says whether individual samples carry the batch defect, which decides whether a scan can find
// more such samples.
enum class Scope : uint8_t {
  kNotOfSamples,  // The model, loop or collator caused the defect, or no loader is known.
  kUnknown,
  kOfSamples,  // There is evidence that individual samples have the defect.
};

Scope scope_of(const Diagnosis& diagnosis);

}  // namespace torchrepro
