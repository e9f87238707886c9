#include "recorder/interception/dispatcher_hook.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "pytorch/device/device.h"
#include "pytorch/ops/checks.h"
#include "pytorch/ops/names.h"
#include "recorder/interception/hooked_call.h"
#include "recorder/interception/unboxed_hook.h"
#include "recorder/journal/warning.h"

namespace torchrepro::recorder {

std::atomic<bool> has_new_ops = false;

namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;

// The kernel in front of any op that has no unboxed hook.
class BoxedHook final : public c10::OperatorKernel {
 public:
  BoxedHook(HookedOp op, std::optional<c10::SafeKernelFunction> replaced, bool above_backend)
      : op_(std::move(op)), replaced_(std::move(replaced)), above_backend_(above_backend) {}

  // Stops recording an op that has been removed, since its name may come back with another schema.
  void retire() { retired_ = true; }

  void operator()(const c10::OperatorHandle& handle, DispatchKeySet keys, c10::Stack* stack) {
    ThreadState& thread = thread_state();
    if (thread.inside_op || retired_ || !ensure_recording()) return run(handle, keys, stack);
    const size_t count = op_.parameters.size();
    const auto values = torch::jit::last(*stack, count);
    if (op_.collective != nullptr && !is_on_meta_device(op_, keys, borrow_all(values))) [[unlikely]]
      note_collective(values);
    if (!needs_hooked_call(op_, thread) || is_wrapped(values)) return run(handle, keys, stack);

    HookedCall call(op_, thread, keys, borrow_all(values));
    const size_t stack_size = stack->size();
    try {
      run(handle, keys, stack);
    } catch (const std::exception& error) {
      call.fail(borrow_all(torch::jit::last(*stack, stack->size() == stack_size ? count : 0)),
                error);
      throw;
    }
    call.end(borrow_all(torch::jit::last(*stack, op_.result_count)));
  }

 private:
  // Collectives are counted even inside compiled code and custom ops. Otherwise the ranks' counts
  // could not be compared.
  void note_collective(c10::ArrayRef<c10::IValue> arguments) const {
    with_recording([&](Recording& recording) {
      if (auto call = describe_collective(op_, arguments))
        recording.note_collective(std::move(*call));
    });
  }

  // Above the backend, the arguments may still be functorch's wrappers or a subclass.
  [[nodiscard]] bool is_wrapped(c10::ArrayRef<c10::IValue> arguments) const {
    return above_backend_ && (c10::impl::TorchDispatchModeTLS::any_modes_set() ||
                              std::ranges::any_of(arguments, [](const c10::IValue& value) {
                                return value.isTensor() && !is_strided(*value.unsafeToTensorImpl());
                              }));
  }

  void run(const c10::OperatorHandle& handle, DispatchKeySet keys, c10::Stack* stack) const {
    if (replaced_) {
      replaced_->callBoxed(handle, keys, stack);
    } else {
      handle.redispatchBoxed(keys & kBelowHook, stack);
    }
  }

  HookedOp op_;
  std::optional<c10::SafeKernelFunction> replaced_;
  bool above_backend_;
  std::atomic<bool> retired_ = false;
};

// A composite op with no backend kernel is seen as the ops that it calls.
bool reaches_backend(const c10::OperatorHandle& op) {
  return !op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) ||
         op.hasKernelForAnyDispatchKey(
             c10::getRuntimeDispatchKeySet(DispatchKey::CompositeExplicitAutograd)) ||
         op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) ||
         op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional);
}

bool needs_hook(const c10::OperatorHandle& op) {
  if (!op.hasSchema() || op.schema().is_vararg() || op.schema().is_varret()) return false;
  if (ops::is_aten(op.schema().name())) {
    return reaches_backend(op) || ops::checks_above_backend(op.schema().name());
  }
  // A custom op without tensor arguments registers its own kernel at BackendSelect, so it gets no
  // hook.
  const auto takes_tensor = [](const c10::Argument& argument) {
    return argument.type()->str().find("Tensor") != std::string::npos;
  };
  return reaches_backend(op) && std::ranges::any_of(op.schema().arguments(), takes_tensor);
}

// Replacing the kernel of a factory op makes the dispatcher warn.
struct IgnoreWarnings final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

// Owns the registrations, and is notified of ops that are defined or removed later.
class Registry final : public c10::OpRegistrationListener {
 public:
  // The dispatcher calls these functions under its own lock, so they register no kernel themselves.
  void onOperatorRegistered(const c10::OperatorHandle& op) override {
    const std::lock_guard lock(names_mutex_);
    new_names_.push_back(op.operator_name());
    has_new_ops = true;
  }
  void onOperatorDeregistered(const c10::OperatorHandle& op) override {
    const std::lock_guard lock(names_mutex_);
    if (const auto found = hooks_.find(op.operator_name()); found != hooks_.end()) {
      found->second->retire();
      hooks_.erase(found);
    }
  }

  void hook_new_ops() {
    const std::lock_guard installing(install_mutex_);
    std::vector<c10::OperatorName> names;
    {
      const std::lock_guard lock(names_mutex_);
      names.swap(new_names_);
      has_new_ops = false;
    }
    IgnoreWarnings ignore;
    const c10::WarningUtils::WarningHandlerGuard quiet(&ignore);
    for (const auto& name : names) {
      const auto op = c10::Dispatcher::singleton().findSchema(name);
      if (!op || !needs_hook(*op)) continue;
      add_hook(*op, DispatchKey::BackendSelect);
      if (ops::checks_above_backend(name.name)) add_hook(*op, DispatchKey::AutogradCPU);
    }
  }

  const HookedOp& describe_unhooked(const c10::OperatorHandle& op) {
    const std::lock_guard installing(install_mutex_);
    const auto found = unhooked_.find(op.operator_name());
    if (found != unhooked_.end()) return found->second;
    return unhooked_[op.operator_name()] = describe_hooked(op);
  }

 private:
  void add_hook(const c10::OperatorHandle& op, DispatchKey key) {
    auto kernel = key == DispatchKey::BackendSelect ? make_unboxed_hook(op) : std::nullopt;
    handles_.push_back(c10::Dispatcher::singleton().registerImpl(
        op.operator_name(), key, kernel ? std::move(*kernel) : make_boxed_hook(op, key),
        std::nullopt, nullptr, "torchrepro"));
  }

  c10::KernelFunction make_boxed_hook(const c10::OperatorHandle& op, DispatchKey key) {
    const bool above_backend = key != DispatchKey::BackendSelect;
    // An op that was removed and defined again still has its old hook, which must not be called.
    const bool ours = !registered_.insert(c10::str(op.operator_name(), key)).second;
    std::optional<c10::SafeKernelFunction> replaced;
    if (!ours && (above_backend || op.hasKernelForDispatchKey(key))) {
      replaced = op.getComputedKernelForDispatchKey(key);
    }
    auto hook =
        std::make_unique<BoxedHook>(describe_hooked(op), std::move(replaced), above_backend);
    const std::lock_guard lock(names_mutex_);
    hooks_[op.operator_name()] = hook.get();
    return c10::KernelFunction::makeFromBoxedFunctor(std::move(hook));
  }

  std::mutex names_mutex_;
  std::vector<c10::OperatorName> new_names_;
  std::unordered_map<c10::OperatorName, BoxedHook*> hooks_;

  std::mutex install_mutex_;
  std::unordered_set<std::string> registered_;
  std::unordered_map<c10::OperatorName, HookedOp> unhooked_;
  std::vector<c10::RegistrationHandleRAII> handles_;
};

Registry& registry() {
  static Registry* const instance = [] {
    auto listener = std::make_unique<Registry>();
    Registry* kept = listener.get();
    // The listener is notified of every op that exists already. Its handle is never released.
    static const auto* const handle = new c10::RegistrationHandleRAII(
        c10::Dispatcher::singleton().addRegistrationListener(std::move(listener)));
    (void)handle;
    return kept;
  }();
  return *instance;
}

}  // namespace

bool is_composite(const c10::OperatorHandle& op) { return !reaches_backend(op); }

const HookedOp& describe_unhooked(const c10::OperatorHandle& op) {
  return registry().describe_unhooked(op);
}

void install_dispatcher_hook() { registry().hook_new_ops(); }

}  // namespace torchrepro::recorder
