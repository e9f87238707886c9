#pragma once

#include "formats/trace.h"

// How well a replay knows a value, and how that passes through an op. The interpreter applies these
// rules as it runs, and `inspect` applies them without running anything.
namespace torchrepro {

// Ordered from best to worst. The last two are both "unknown" to a user.
enum class Certainty : uint8_t { kExact, kApproximate, kPlaceholder, kMissing };

constexpr bool is_known(Certainty certainty) { return certainty <= Certainty::kApproximate; }

constexpr std::string_view name_of(Certainty certainty) {
  return certainty == Certainty::kExact ? "exact" : is_known(certainty) ? "approximate" : "unknown";
}

namespace replayer {

// How a replay runs an op, compared with how the job did.
struct Execution {
  bool same_device_type;
  bool same_kernel;  // And so the same bits.
  bool by_fallback;  // Through its CPU form.
};

// Of the tensors that it reads, and of the random numbers that it draws.
Certainty certainty_of_inputs(const Capture& capture, const Op& op, Execution execution,
                              const std::function<Certainty(const View&)>& certainty_of);

Certainty certainty_of_results(const Capture& capture, const Op& op, Execution execution,
                               Certainty inputs);

}  // namespace replayer
}  // namespace torchrepro
