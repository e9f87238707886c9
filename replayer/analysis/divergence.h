#pragma once

#include "replayer/analysis/outcome.h"
#include "replayer/engine/options.h"

// A bad value that a device computed may be the fault of a kernel, and not of the program. These
// compute it again on the CPU from the saved inputs. They run in child processes, so the rules of
// replayer/analysis/replay.h hold for the caller.
namespace torchrepro {

// The first value on the way to a bad one that differs between a device and the CPU by more than
// rounding explains.
struct Divergence {
  size_t op = 0;  // That wrote it.
  Shape position;
  Number on_device;
  Number on_cpu;
  // The op has returned it again on this machine's device. Without that, the value is the one that
  // the job saved, and code that is not recorded may have written it.
  bool repeated = false;
};

struct Recomputation {
  enum class Result : uint8_t {
    kNotNeeded,       // No device computed the value.
    kUnknown,         // Its inputs were not saved, or the search did not finish.
    kBadOnCpuToo,     // The program makes it.
    kWithinRounding,  // The CPU's is valid, but only just.
    kDiverged,
  };

  Result result = Result::kNotNeeded;
  std::optional<Divergence> divergence;  // With kDiverged.
};

// Compares the CPU's values with those that the job saved.
Recomputation recompute_bad_value(const Capture& capture, const Failed& failure,
                                  const ReplayOptions& options);

// Compares them with this machine's device instead. Nothing unless that makes the value bad again.
std::optional<Divergence> find_wrong_kernel(const Capture& capture, const Failed& failure,
                                            const ReplayOptions& options);

}  // namespace torchrepro
