#include "recorder/interception/op_context.h"

#include <ATen/Context.h>
#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/function.h>

#include "pytorch/device/device.h"
#include "pytorch/device/tensors.h"
#include "recorder/journal/exit_handlers.h"

namespace torchrepro::recorder {
namespace {

// Returns whether an argument turns the op's randomness off, as dropout's `p=0` does. pytorch/ops
// decides which ops may draw and which parameters are switches, once, when the op is hooked.
bool is_switched_off(const HookedOp& op, Arguments arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (op.parameters[i].is_random_switch && is_off(arguments[i])) return true;
  }
  return false;
}

[[gnu::noinline]] at::Tensor generator_state(Arguments arguments) {
  std::optional<c10::Device> device;
  at::Generator generator;
  for (const auto& argument : arguments) {
    const auto* boxed = std::get_if<const c10::IValue*>(&argument);
    const auto* tensor = std::get_if<const at::Tensor*>(&argument);
    if (boxed != nullptr && (*boxed)->isGenerator()) generator = (*boxed)->toGenerator();
    if (const auto* given = std::get_if<c10::Device>(&argument)) device = *given;
    if (tensor != nullptr && (*tensor)->defined() && !device) device = (*tensor)->device();
  }
  try {
    const auto where = device.value_or(c10::kCPU);
    if (!where.is_cpu() && device::is_capturing(device::current_stream(where))) return {};
    if (!generator.defined()) generator = at::globalContext().defaultGenerator(where);
    const device::Unobserved unobserved;
    const std::lock_guard lock(generator.mutex());
    return generator.get_state();
  } catch (const c10::Error&) {
    return {};  // No such device or generator: the op itself will raise the error.
  }
}

}  // namespace

bool is_inside_backward() { return torch::autograd::get_current_node() != nullptr; }

OpContext context_of(ThreadState& thread) {
  if (thread.number == 0) thread.number = current_thread();
  OpContext context{.thread = thread.number};
  // Autograd makes an op's node just before the op reaches the dispatcher hook.
  const uint64_t nodes_made = at::sequence_number::peek();
  const bool made_node = std::exchange(thread.last_node, nodes_made) != nodes_made;
  const auto node = torch::autograd::get_current_node();
  // An optimizer's closure is not part of the update: it runs with gradients, and may run a
  // backward pass.
  if (thread.inside_optimizer &&
      (node ? thread.optimizer_inside_backward : !c10::GradMode::is_enabled())) {
    context.phase = Phase::kOptimizer;
  } else if (node) {
    context.phase = Phase::kBackward;
    context.node = node_key(node->thread_id(), node->sequence_nr());
  } else if (made_node) {
    context.node = node_key(at::RecordFunction::currentThreadId(), nodes_made - 1);
  }
  return context;
}

[[gnu::hot, gnu::flatten]] OpContext context_of(const HookedOp& op, Arguments arguments,
                                                ThreadState& thread) {
  OpContext context = context_of(thread);
  if (op.may_draw && !is_switched_off(op, arguments)) {
    context.random = true;
    context.random_state = generator_state(arguments);
  }
  return context;
}

}  // namespace torchrepro::recorder
