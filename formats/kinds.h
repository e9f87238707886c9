#pragma once

#include <cstdint>

// Defines the enumerations that the journal and the capture share. Captures store their numbers, so
// existing enumerators must keep their values.
namespace torchrepro {

enum class SparseLayout : uint8_t { kCoo, kCsr, kCsc, kBsr, kBsc };

// What an op does with the elements of an argument.
enum class Access : uint8_t { kRead, kWrite, kReadWrite, kShapeOnly };

constexpr bool reads(Access access) {
  return access == Access::kRead || access == Access::kReadWrite;
}
constexpr bool writes(Access access) {
  return access == Access::kWrite || access == Access::kReadWrite;
}

// How an operator's results come about, which decides whether a replay can compute them.
enum class Effect : uint8_t {
  kCompute,   // The results follow from the arguments.
  kView,      // The op makes or changes a view, and touches no element.
  kAllocate,  // The results are uninitialised.
  kExternal,  // The op is a custom op or a collective. Its results are saved, not recomputed.
};

// What a job launched without going through PyTorch's dispatcher.
enum class LaunchKind : uint8_t { kInductorGraph, kCudaGraph, kTritonKernel };

enum class Phase : uint8_t { kForward, kBackward, kOptimizer };

// How one call of an op ended.
enum class Ending : uint8_t {
  kReturned,
  kCaught,      // The op raised an error, and the job continued.
  kRaised,      // The op raised the error that ended the job.
  kUnfinished,  // The process died while the op ran.
};

enum class SnapshotKind : uint8_t {
  kInput,    // No recorded op computed the values: a batch, a weight, or memory written elsewhere.
  kDerived,  // Recorded ops computed the values. They are saved in case a replay differs.
  // An input that was saved before or after its use, so the op may have read other values.
  kUnverified,
};

// PyTorch's switches that change what a kernel does, one bit each.
using Settings = uint16_t;
constexpr Settings kGradEnabled = 1U << 0U;
constexpr Settings kDeterministic = 1U << 1U;
constexpr Settings kMkldnnEnabled = 1U << 2U;
constexpr Settings kCudnnEnabled = 1U << 3U;
constexpr Settings kCudnnBenchmark = 1U << 4U;
constexpr Settings kCudnnDeterministic = 1U << 5U;
constexpr Settings kTf32Matmul = 1U << 6U;
constexpr Settings kTf32Convolution = 1U << 7U;
constexpr Settings kTf32Rnn = 1U << 8U;
// cuBLAS may accumulate a whole float16 matrix product in float16.
constexpr Settings kFp16Accumulation = 1U << 9U;
// cuBLAS must add partial sums in float32, or must not split a sum at all.
constexpr Settings kFullFp16Reduction = 1U << 10U;
constexpr Settings kNoFp16SplitK = 1U << 11U;
constexpr Settings kFullBf16Reduction = 1U << 12U;
constexpr Settings kNoBf16SplitK = 1U << 13U;
// oneDNN may round the operands of a float32 product on the CPU.
constexpr Settings kTf32CpuMatmul = 1U << 14U;
constexpr Settings kBf16CpuMatmul = 1U << 15U;
constexpr Settings kDefaultSettings = kMkldnnEnabled | kCudnnEnabled | kTf32Convolution | kTf32Rnn;

}  // namespace torchrepro
