#pragma once

#include "replayer/analysis/outcome.h"
#include "replayer/engine/options.h"

// Decides whether a bad value that a device computed comes from the program or from a wrong kernel,
// by computing the value again on the CPU from the saved inputs. The diagnosis and `compare` call
// these functions. They fork, so the caller must follow the rules in replayer/analysis/replay.h.
namespace torchrepro {

// Describes the first value, among those that lead to the bad value, that differs between the
// device and the CPU by more than rounding explains.
struct Divergence {
  size_t op = 0;  // The op that wrote the value.
  Shape position;
  Number on_device;
  Number on_cpu;
  // True if the op returned this value again on this machine's device. Otherwise the value comes
  // from a snapshot, and code that was not recorded may have written it.
  bool repeated = false;
};

struct Recomputation {
  enum class Result : uint8_t {
    kNotNeeded,       // No device computed the value.
    kUnknown,         // The inputs were not saved, or the search did not finish.
    kBadOnCpuToo,     // The CPU computes a bad value too, so the program is wrong.
    kWithinRounding,  // The CPU's value is valid, but rounding explains the difference.
    kDiverged,
  };

  Result result = Result::kNotNeeded;
  std::optional<Divergence> divergence;  // Set only for kDiverged.
};

// Compares the CPU's values with the values that the job saved.
Recomputation recompute_bad_value(const Capture& capture, const Failed& failure,
                                  const ReplayOptions& options);

// Compares the CPU's values with the values that this machine's device computes. Returns nullopt
// unless the device produces a bad value again.
std::optional<Divergence> find_wrong_kernel(const Capture& capture, const Failed& failure,
                                            const ReplayOptions& options);

}  // namespace torchrepro
