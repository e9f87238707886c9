#include "replayer/engine/launcher.h"

#include <ATen/Context.h>
#include <ATen/Version.h>
#include <c10/core/DefaultDtype.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <torch/version.h>

#include "formats/facts.h"
#include "formats/kernel_launch.h"
#include "pytorch/device/device.h"
#include "pytorch/ops/cpu_fallbacks/fallbacks.h"
#include "pytorch/ops/names.h"
#include "pytorch/ops/python_checks.h"
#include "pytorch/ops/safety.h"
#include "pytorch/ops/settings.h"
#include "pytorch/ops/sparse.h"
#include "replayer/engine/kernel.h"
#include "replayer/engine/libraries.h"
#include "replayer/engine/triton_helper.h"

namespace torchrepro::replayer {
namespace {

bool is_same_software(const Capture& capture) {
  const auto recorded = fact(capture, facts::kTorch);
  return recorded.substr(0, recorded.find_first_of("+a")) == TORCH_VERSION &&
         fact(capture, facts::kCpuCapability) == at::get_cpu_capability();
}

void restore_generator(const Blob& state, c10::Device device) {
  auto generator = at::globalContext().defaultGenerator(device);
  generator.set_state(host_tensor(state, DType::kUInt8, {state.size()}));
}

}  // namespace

Launcher::Launcher(const Capture& capture, const ReplayOptions& options, c10::Device target,
                   Memory& memory, bool& in_kernel)
    : capture_(capture),
      options_(options),
      target_(target),
      memory_(memory),
      in_kernel_(in_kernel),
      same_software_(is_same_software(capture)) {}

bool Launcher::same_device_type(const Op& op) const {
  const Device recorded = device_of(capture_, op);
  return c10::DeviceTypeName(memory_.map(recorded).type(), /*lower_case=*/true) == recorded.type;
}

const ops::cpu_fallbacks::Fallback* Launcher::fallback_for(const Op& op) const {
  const Operator& recorded = operator_of(capture_, op);
  const bool avoided = options_.no_cudnn && ops::uses_cudnn(recorded.name);
  return avoided || (target_.is_cpu() && !same_device_type(op))
             ? ops::cpu_fallbacks::find(full_name(recorded))
             : nullptr;
}

Execution Launcher::execution_of(const Op& op) const {
  const bool same_device = same_device_type(op);
  return {same_device, same_device && same_software_ && !options_.no_cudnn,
          fallback_for(op) != nullptr};
}

c10::Stack Launcher::launch(const Op& op, bool seeded) {
  const Operator& recorded = operator_of(capture_, op);
  if (can_run_triton(capture_, op)) return run_triton(capture_, op, memory_);
  if (is_triton_launch(capture_, op))
    throw Unavailable("it failed in the launch of a Triton kernel, which was not run");
  if (is_opaque_launch(recorded))
    throw Unavailable(op.graph_run != 0
                          ? "it failed inside compiled code, whose ops a replay runs one by one"
                          : "it failed inside compiled code, which is not recorded");
  const auto handle = find_op(recorded);
  // The running torch's schema decides, because the capture's description of the op is untrusted.
  if (!ops::is_arithmetic(handle.schema()) && !was_loaded(recorded)) {
    throw Unavailable(fmt::format("{} is not run in a replay", recorded.name));
  }
  for_each_read(capture_, op, [&](const View& view) { memory_.fill_missing(view, seeded); });
  for_each_write(capture_, op, [&](const View& view) { memory_.prepare_to_write(view.storage); });
  const Binder binder{[&](const View& view, const Parameter&) { return memory_.tensor(view); },
                      [&](const Device& device) { return memory_.map(device); }};
  auto stack = build_arguments(handle.schema(), recorded, op, binder);
  if (op.ending == Ending::kRaised) ops::check_as_python_does(handle.schema(), stack);
  const auto device = memory_.map(device_of(capture_, op));
  ops::apply_settings(options_.no_cudnn ? op.settings & ~kCudnnEnabled : op.settings);
  c10::set_default_dtype(c10::scalarTypeToTypeMeta(static_cast<c10::ScalarType>(op.default_dtype)));
  if (!op.random_state.empty() && same_device_type(op)) restore_generator(op.random_state, device);
  in_kernel_ = true;
  const auto done = c10::make_scope_exit([&] { in_kernel_ = false; });
  if (const auto* fallback = fallback_for(op)) {
    stack = fallback->run({handle.schema(), stack});
  } else {
    const bool moved_to_cpu = device.is_cpu() && !same_device_type(op);
    if (moved_to_cpu) ops::cpu_fallbacks::adapt_cuda_arguments(handle.schema(), stack);
    try {
      call(handle, stack, device);
    } catch (const c10::Error&) {
      // The job's device accepted these dtypes, but the CPU may have no kernel for them.
      if (!moved_to_cpu || op.ending != Ending::kReturned) throw;
      stack = build_arguments(handle.schema(), recorded, op, binder);
      if (!ops::cpu_fallbacks::run_widened(handle, stack)) throw;
    }
  }
  if (options_.mode == Mode::kBlocking) {
    if (const auto device_error = device::wait(target_)) throw std::runtime_error(*device_error);
  }
  return stack;
}

bool Launcher::bind(const Value& recorded, const c10::IValue& result) {
  if (const auto* view = recorded.as<View>()) {
    return result.isTensor() && memory_.bind(*view, result.toTensor());
  }
  bool bound = true;
  if (const auto* sparse = recorded.as<Sparse>()) {
    const auto found = result.isTensor() ? ops::split_sparse(result.toTensor()) : std::nullopt;
    if (!found || found->layout != sparse->layout) return false;
    for (size_t i = 0; i < found->parts.size(); ++i) {
      bound &= memory_.bind(sparse->parts[i], found->parts[i]);
    }
  } else if (const auto* list = recorded.as<Value::List>()) {
    if (!result.isList() || result.toListRef().size() != list->size()) return false;
    for (size_t i = 0; i < list->size(); ++i) bound &= bind((*list)[i], result.toListRef()[i]);
  }
  return bound;
}

void Launcher::keep_results(const Op& op, const c10::Stack& results, Certainty certainty) {
  for_each_write(capture_, op, [&](const View& view) { memory_.set_certainty(view, certainty); });
  for (size_t i = 0; i < op.results.size(); ++i) {
    if (i < results.size() && bind(op.results[i], results[i])) continue;
    // The result's shape differs from the recorded shape, which happens when a shape depends on
    // values or on the device.
    for_each_view(op.results[i],
                  [&](const View& view) { memory_.set_certainty(view, Certainty::kMissing); });
  }
}

}  // namespace torchrepro::replayer
