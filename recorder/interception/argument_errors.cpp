#include "recorder/interception/argument_errors.h"

#include <ATen/autocast_mode.h>

#include <algorithm>

#include "pytorch/ops/names.h"
#include "pytorch/ops/safety.h"
#include "recorder/interception/op_context.h"

namespace torchrepro::recorder {
namespace {

bool is_wanted(const c10::OperatorHandle& op) {
  return op.hasSchema() && is_composite(op) && ops::is_arithmetic(op.schema());
}

bool is_replayable(const c10::IValue& value) {
  if (value.isList()) return std::ranges::all_of(value.toListRef(), is_replayable);
  if (value.isSymInt() || value.isSymFloat()) return false;
  return !value.isTensor() || !value.toTensor().defined() ||
         is_strided(*value.unsafeToTensorImpl());
}

// Casts the arguments as autocast did. A replay runs below autocast, so it would otherwise fail on
// mixed dtypes that the job's op never saw.
void apply_autocast(const c10::OperatorHandle& op, std::vector<c10::IValue>& arguments) {
  std::vector<c10::IValue*> eligible;
  for (auto& value : arguments) {
    if (!value.isTensor() || !value.toTensor().defined()) continue;
    const auto type = value.toTensor().device().type();
    if (at::autocast::is_autocast_available(type) && at::autocast::is_autocast_enabled(type) &&
        op.hasKernelForDispatchKey(
            at::autocast::get_autocast_dispatch_key_from_device_type(type)) &&
        at::autocast::is_eligible(value.toTensor(), type)) {
      eligible.push_back(&value);
    }
  }
  const auto dtype_of = [](const c10::IValue* value) { return value->toTensor().scalar_type(); };
  if (std::ranges::adjacent_find(eligible, std::not_equal_to(), dtype_of) == eligible.end()) return;
  for (c10::IValue* value : eligible) {
    const at::Tensor tensor = value->toTensor().detach();
    *value = tensor.to(at::autocast::get_autocast_dtype(tensor.device().type()));
  }
}

}  // namespace

std::vector<std::string> composite_op_names() {
  std::vector<std::string> names;
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    const auto op = ops::is_aten(name.name) ? dispatcher.findOp(name) : std::nullopt;
    if (op && is_wanted(*op)) names.emplace_back(ops::short_name(name.name));
  }
  return names;
}

std::vector<c10::OperatorHandle> composite_overloads(const std::string& name) {
  static const auto all = [] {
    std::multimap<std::string, c10::OperatorName> by_name;
    for (const auto& one : c10::Dispatcher::singleton().getAllOpNames()) {
      if (ops::is_aten(one.name)) by_name.emplace(ops::short_name(one.name), one);
    }
    return by_name;
  }();
  std::vector<c10::OperatorHandle> overloads;
  for (auto [at, end] = all.equal_range(name); at != end; ++at) {
    const auto op = c10::Dispatcher::singleton().findOp(at->second);
    if (op && is_wanted(*op)) overloads.push_back(*op);
  }
  return overloads;
}

void note_argument_error(const c10::OperatorHandle& op, std::vector<c10::IValue> arguments,
                         const std::string& message, const std::vector<SourceLine>* stack) {
  ThreadState& thread = thread_state();
  const ErrorKind kind = kind_of_error(message);
  if (thread.paused > 0 || thread.inside_op || thread.inside_external ||
      (kind != ErrorKind::kOther && kind != ErrorKind::kMisplacedTensor) ||
      !std::ranges::all_of(arguments, is_replayable)) {
    return;
  }
  apply_autocast(op, arguments);
  with_recording([&](Recording& recording) {
    const HookedOp& described = describe_unhooked(op);
    OpContext context = context_of(thread);
    context.stack = stack;
    OpenOp open;
    recording.begin_op(described, borrow_all(arguments), context, open);
    if (open.serial == 0) return;
    recording.raise_op(described, open, borrow_all(arguments), message);
    ++thread.errors;
  });
}

}  // namespace torchrepro::recorder
