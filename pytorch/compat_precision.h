#pragma once

#include <ATen/Context.h>
#include <torch/version.h>

#include <cstdint>

// Reads and sets the precision of matrix products, for pytorch/ops/settings.cpp. The C++ interfaces
// for this differ between the supported torch releases. Any thread may call these functions.
namespace torchrepro::compat {

// How cuBLAS may add up the partial sums of a product in float16 or bfloat16.
struct HalfReduction {
  bool allows_half_precision = true;
  bool allows_split_k = true;  // Always true in torch 2.9, which has no such setting.
};

// The dtype to which oneDNN may round the operands of a float32 product.
enum class CpuProductPrecision : uint8_t { kFloat32, kTf32, kBFloat16 };

#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 10

inline HalfReduction half_reduction_from(bool allowed) { return {allowed, true}; }

inline void set_half_reductions(at::Context& context, HalfReduction fp16, HalfReduction bf16) {
  context.setAllowFP16ReductionCuBLAS(fp16.allows_half_precision);
  context.setAllowBF16ReductionCuBLAS(bf16.allows_half_precision);
}

constexpr const char* kOneDnnBackend = "mkldnn";
constexpr const char* kProductOp = "matmul";
constexpr const char* kCpuProductPrecisions[] = {"none", "tf32", "bf16"};

#else

inline HalfReduction half_reduction_from(at::CuBLASReductionOption option) {
  return {option == at::CuBLASReductionOption::AllowReducedPrecisionWithSplitK,
          option != at::CuBLASReductionOption::DisallowReducedPrecisionDisallowSplitK};
}

// torch raises an error if half precision is allowed and split-K is not.
inline void set_half_reductions(at::Context& context, HalfReduction fp16, HalfReduction bf16) {
  context.setAllowFP16ReductionCuBLAS(fp16.allows_half_precision && fp16.allows_split_k,
                                      fp16.allows_split_k);
  context.setAllowBF16ReductionCuBLAS(bf16.allows_half_precision && bf16.allows_split_k,
                                      bf16.allows_split_k);
}

constexpr auto kOneDnnBackend = at::Float32Backend::MKLDNN;
constexpr auto kProductOp = at::Float32Op::MATMUL;
constexpr at::Float32Precision kCpuProductPrecisions[] = {
    at::Float32Precision::NONE, at::Float32Precision::TF32, at::Float32Precision::BF16};

#endif

inline CpuProductPrecision cpu_product_precision(const at::Context& context) {
  const auto precision = context.float32Precision(kOneDnnBackend, kProductOp);
  for (const auto reduced : {CpuProductPrecision::kTf32, CpuProductPrecision::kBFloat16}) {
    if (precision == kCpuProductPrecisions[static_cast<size_t>(reduced)]) return reduced;
  }
  return CpuProductPrecision::kFloat32;
}

inline void set_cpu_product_precision(at::Context& context, CpuProductPrecision precision) {
  context.setFloat32Precision(kOneDnnBackend, kProductOp,
                              kCpuProductPrecisions[static_cast<size_t>(precision)]);
}

}  // namespace torchrepro::compat
