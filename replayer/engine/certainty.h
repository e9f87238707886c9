#pragma once

#include "formats/trace.h"

// Certainty says how closely a replay's value matches the value that the job had. This file has the
// rules by which certainty passes from an op's inputs to its results. The interpreter applies the
// rules as it runs, and `inspect` applies them without running any op.
namespace torchrepro {

// The levels are ordered from best to worst. kApproximate bytes may differ from the job's bytes,
// for example because another kernel computed them. kPlaceholder bytes were made up so that an op
// can run, or were computed from such bytes. Users see both kPlaceholder and kMissing as "unknown".
enum class Certainty : uint8_t { kExact, kApproximate, kPlaceholder, kMissing };

constexpr bool is_known(Certainty certainty) { return certainty <= Certainty::kApproximate; }

constexpr std::string_view name_of(Certainty certainty) {
  return certainty == Certainty::kExact ? "exact" : is_known(certainty) ? "approximate" : "unknown";
}

namespace replayer {

// Compares the way a replay runs an op with the way the job ran it.
struct Execution {
  bool same_device_type;
  bool same_kernel;  // The same kernel gives the same bits.
  bool by_fallback;  // The replay runs the op's CPU fallback.
};

// Returns the worst certainty among the tensors that the op reads and the random numbers that it
// draws. The result is never kMissing, since missing inputs get placeholder values before an op
// runs.
Certainty certainty_of_inputs(const Capture& capture, const Op& op, Execution execution,
                              const std::function<Certainty(const View&)>& certainty_of);

// Returns the certainty of the op's results, which is never better than that of its inputs.
Certainty certainty_of_results(const Capture& capture, const Op& op, Execution execution,
                               Certainty inputs);

}  // namespace replayer
}  // namespace torchrepro
