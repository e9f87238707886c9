#include "recorder/interception/unboxed_hook.h"

#include <algorithm>

#include "pytorch/ops/frequent_ops.h"
#include "pytorch/ops/settings.h"
#include "recorder/interception/hooked_call.h"

namespace torchrepro::recorder {
namespace {

using c10::DispatchKeySet;

template <typename Result>
std::array<Argument, 1> borrow_results(const Result& result) {
  return {borrow(result)};
}

template <typename... Results>
std::array<Argument, sizeof...(Results)> borrow_results(const std::tuple<Results...>& results) {
  return std::apply([](const auto&... each) { return std::array{borrow(each)...}; }, results);
}

// Does what torch's own BackendSelect kernel does: takes the backend from the op's tensor options
// as well as from its tensors.
template <typename... Args>
DispatchKeySet select_backend(const Args&... arguments) {
  const std::tuple<const Args&...> all(arguments...);
  const DispatchKeySet chosen(
      c10::computeDispatchKey(std::get<const std::optional<c10::ScalarType>&>(all),
                              std::get<const std::optional<c10::Layout>&>(all),
                              std::get<const std::optional<c10::Device>&>(all)));
  if constexpr ((std::is_same_v<Args, at::Tensor> || ...)) {
    return c10::impl::computeDispatchKeySet(
        chosen | c10::detail::multi_dispatch_key_set(arguments...), kBelowHook);
  }
  return chosen;
}

// Ops of one signature share this code, so that it stays in the CPU's caches.
template <typename Signature>
class UnboxedHook;

template <typename Result, typename... Args>
class UnboxedHook<Result(Args...)> final : public c10::OperatorKernel {
 public:
  static std::optional<c10::KernelFunction> make(const c10::OperatorHandle& op) {
    const bool has_kernel = op.hasKernelForDispatchKey(c10::DispatchKey::BackendSelect);
    // Only a boxed hook can call the replaced kernel.
    if (has_kernel && !kHasOptions) return std::nullopt;
    return c10::KernelFunction::makeFromUnboxedFunctor<false, UnboxedHook>(
        std::make_unique<UnboxedHook>(op, has_kernel));
  }

  UnboxedHook(const c10::OperatorHandle& op, bool selects_backend)
      : handle_(op.typed<Result(Args...)>()),
        selects_backend_(selects_backend),
        op_(describe_hooked(op)) {
    // Unlike some rarer ops, no frequent op calls cuBLAS or cuDNN without its name showing so.
    op_.may_use_cuda_switches =
        op_.may_multiply_matrices || ops::may_reach_cudnn(op_.description.name);
  }

  Result operator()(DispatchKeySet keys, Args... arguments) {
    ThreadState& thread = thread_state();
    if (!needs_hooked_call(op_, thread)) return run(keys, arguments...);
    if constexpr (std::is_same_v<Result, at::Tensor> && !kHasOptions) {
      if (op_.is_plain_view) return record_view(thread, keys, arguments...);
    }
    return record(thread, keys, arguments...);
  }

 private:
  static constexpr bool kHasOptions = (std::is_same_v<Args, std::optional<c10::Layout>> || ...);

  [[gnu::hot, gnu::noinline]] Result record(ThreadState& thread, DispatchKeySet keys,
                                            Args&... arguments) {
    const std::array borrowed{borrow(arguments)...};
    HookedCall call(op_, thread, keys, borrowed);
    try {
      if constexpr (std::is_void_v<Result>) {
        run(keys, arguments...);
        call.end({});
      } else {
        Result result = run(keys, arguments...);
        call.end(borrow_results(result));
        return result;
      }
    } catch (const std::exception& error) {
      call.fail(borrowed, error);
      throw;
    }
  }

  [[gnu::hot, gnu::noinline]] Result record_view(ThreadState& thread, DispatchKeySet keys,
                                                 Args&... arguments) {
    const std::array borrowed{borrow(arguments)...};
    const auto run_unseen = [&] {
      const HookBypass bypass(thread);
      return run(keys, arguments...);
    };
    try {
      Result result = run_unseen();
      report_view(op_, thread, keys, borrowed, result);
      return result;
    } catch (const std::exception& error) {
      report_failed_view(op_, thread, keys, borrowed, error);
      throw;
    }
  }

  Result run(DispatchKeySet keys, Args&... arguments) const {
    if constexpr (kHasOptions) {
      if (selects_backend_) keys = select_backend(arguments...);
    }
    return handle_.redispatch(keys & kBelowHook, arguments...);
  }

  c10::TypedOperatorHandle<Result(Args...)> handle_;
  bool selects_backend_;
  HookedOp op_;
};

struct Maker {
  std::string_view name;
  std::string_view overload;
  std::optional<c10::KernelFunction> (*make)(const c10::OperatorHandle& op);
};

template <typename... Ops>
constexpr std::array<Maker, sizeof...(Ops)> makers_of(c10::guts::typelist::typelist<Ops...>*) {
  return {Maker{Ops::name, Ops::overload_name, UnboxedHook<typename Ops::schema>::make}...};
}

constexpr auto kMakers = makers_of(static_cast<ops::FrequentOps*>(nullptr));

}  // namespace

std::optional<c10::KernelFunction> make_unboxed_hook(const c10::OperatorHandle& op) {
  const auto& [name, overload] = op.operator_name();
  for (const Maker& maker : kMakers) {
    if (maker.name == name && maker.overload == overload) return maker.make(op);
  }
  return std::nullopt;
}

}  // namespace torchrepro::recorder
