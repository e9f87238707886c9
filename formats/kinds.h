#pragma once

#include <cstdint>

// The enumerations that the journal and the capture share. Their numbers are stored in files.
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

enum class Effect : uint8_t {
  kCompute,   // Its results follow from its arguments.
  kView,      // It makes or changes a view, and touches no element.
  kAllocate,  // Its results are uninitialised.
  kExternal,  // A custom op or a collective: its results are saved, not recomputed.
};

// What a job launched without going through PyTorch's dispatcher.
enum class LaunchKind : uint8_t { kInductorGraph, kCudaGraph, kTritonKernel };

enum class Phase : uint8_t { kForward, kBackward, kOptimizer };

enum class Ending : uint8_t {
  kReturned,
  kCaught,      // It raised, and the job went on.
  kRaised,      // It raised the error that ended the job.
  kUnfinished,  // The process died while it ran.
};

enum class SnapshotKind : uint8_t {
  kInput,       // Not computed by the recorded ops: a batch, a weight, memory written from outside.
  kDerived,     // Computed by the recorded ops, and saved in case replay cannot do the same.
  kUnverified,  // An input read before or after its use, which may not be what the op read.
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
// cuBLAS adds up a whole float16 product in float16.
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
