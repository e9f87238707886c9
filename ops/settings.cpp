#include "ops/settings.h"

#include <ATen/Context.h>
#include <c10/core/GradMode.h>

#include "compat/torch.h"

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
  if (!on_accelerator) return settings | (kDefaultSettings & ~kMkldnnEnabled);
  put(kCudnnEnabled, context.userEnabledCuDNN());
  put(kCudnnBenchmark, context.benchmarkCuDNN());
  put(kCudnnDeterministic, context.deterministicCuDNN());
  for (const auto& [bit, op] : kTf32Switches) put(bit, compat::uses_tf32(context, op));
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
}

}  // namespace torchrepro::ops
