#include "pytorch/ops/settings.h"

#include <ATen/Context.h>
#include <c10/core/GradMode.h>

#include "pytorch/compat.h"
#include "pytorch/compat_precision.h"
#include "pytorch/ops/names.h"

namespace torchrepro::ops {
namespace {

struct Tf32Switch {
  Settings bit;
  compat::Tf32Op op;
};

constexpr Tf32Switch kTf32Switches[] = {{kTf32Matmul, compat::Tf32Op::kMatmul},
                                        {kTf32Convolution, compat::Tf32Op::kConvolution},
                                        {kTf32Rnn, compat::Tf32Op::kRnn}};

}  // namespace

[[gnu::hot]] Settings current_settings(bool on_accelerator) {
  static const auto& context = at::globalContext();
  Settings settings = 0;
  const auto put = [&](Settings bit, bool on) { settings |= on ? bit : 0; };
  put(kGradEnabled, c10::GradMode::is_enabled());
  put(kDeterministic,
      context.deterministicAlgorithms() && !context.deterministicAlgorithmsWarnOnly());
  put(kMkldnnEnabled, context.userEnabledMkldnn());
  return on_accelerator ? settings : settings | (kDefaultSettings & ~kMkldnnEnabled);
}

Settings current_cuda_switches() {
  static const auto& context = at::globalContext();
  Settings settings = 0;
  const auto put = [&](Settings bit, bool on) { settings |= on ? bit : 0; };
  put(kCudnnEnabled, context.userEnabledCuDNN());
  put(kCudnnBenchmark, context.benchmarkCuDNN());
  put(kCudnnDeterministic, context.deterministicCuDNN());
  for (const auto& [bit, op] : kTf32Switches) put(bit, compat::uses_tf32(context, op));
  return settings;
}

[[gnu::hot]] Settings current_product_settings(bool on_accelerator) {
  static const auto& context = at::globalContext();
  Settings settings = 0;
  const auto put = [&](Settings bit, bool on) { settings |= on ? bit : 0; };
  if (!on_accelerator) {
    const auto precision = compat::cpu_product_precision(context);
    put(kTf32CpuMatmul, precision == compat::CpuProductPrecision::kTf32);
    put(kBf16CpuMatmul, precision == compat::CpuProductPrecision::kBFloat16);
    return settings;
  }
  const auto fp16 = compat::half_reduction_from(context.allowFP16ReductionCuBLAS());
  const auto bf16 = compat::half_reduction_from(context.allowBF16ReductionCuBLAS());
  put(kFp16Accumulation, context.allowFP16AccumulationCuBLAS());
  put(kFullFp16Reduction, !fp16.allows_half_precision);
  put(kNoFp16SplitK, !fp16.allows_split_k);
  put(kFullBf16Reduction, !bf16.allows_half_precision);
  put(kNoBf16SplitK, !bf16.allows_split_k);
  return settings;
}

void apply_settings(Settings settings) {
  auto& context = at::globalContext();
  const auto on = [&](Settings bit) { return (settings & bit) != 0; };
  c10::GradMode::set_enabled(on(kGradEnabled));
  context.setDeterministicAlgorithms(on(kDeterministic), /*warn_only=*/false);
  context.setUserEnabledMkldnn(on(kMkldnnEnabled));
  context.setUserEnabledCuDNN(on(kCudnnEnabled));
  context.setBenchmarkCuDNN(on(kCudnnBenchmark));
  context.setDeterministicCuDNN(on(kCudnnDeterministic));
  for (const auto& [bit, op] : kTf32Switches) compat::set_tf32(context, op, on(bit));
  context.setAllowFP16AccumulationCuBLAS(on(kFp16Accumulation));
  compat::set_half_reductions(context, {!on(kFullFp16Reduction), !on(kNoFp16SplitK)},
                              {!on(kFullBf16Reduction), !on(kNoBf16SplitK)});
  using enum compat::CpuProductPrecision;
  compat::set_cpu_product_precision(context, on(kBf16CpuMatmul)   ? kBFloat16
                                             : on(kTf32CpuMatmul) ? kTf32
                                                                  : kFloat32);
}

bool may_reach_cudnn(std::string_view name) {
  constexpr std::string_view kPartsOfNames[] = {
      "conv",     "batch_norm", "instance_norm",
      "rnn",      "lstm",       "gru",
      "ctc_loss", "grid",       "scaled_dot_product_attention"};
  const auto is_in_name = [&](std::string_view part) {
    return name.find(part) != std::string_view::npos;
  };
  return !is_built_in(name) || uses_cudnn(name) || std::ranges::any_of(kPartsOfNames, is_in_name);
}

}  // namespace torchrepro::ops
