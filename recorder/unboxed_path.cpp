#include "recorder/unboxed_path.h"

#include "ops/frequent_ops.h"
#include "recorder/tap.h"

namespace torchrepro::recorder {
namespace {

using c10::DispatchKeySet;

// The keys that the dispatcher would go on with if there were no tap.
template <typename... Args>
DispatchKeySet next_keys(DispatchKeySet keys, const Args&... arguments) {
  if constexpr ((std::is_same_v<Args, std::optional<c10::Layout>> || ...)) {
    // An op with tensor options takes its backend from them, as well as from its tensors.
    const std::tuple<const Args&...> all(arguments...);
    const DispatchKeySet chosen(
        c10::computeDispatchKey(std::get<const std::optional<c10::ScalarType>&>(all),
                                std::get<const std::optional<c10::Layout>&>(all),
                                std::get<const std::optional<c10::Device>&>(all)));
    if constexpr ((std::is_same_v<Args, at::Tensor> || ...)) {
      return c10::impl::computeDispatchKeySet(
          chosen | c10::detail::multi_dispatch_key_set(arguments...), kBelowTap);
    }
    return chosen;
  }
  return keys & kBelowTap;
}

template <typename Op, typename Signature = typename Op::schema>
class UnboxedPath;

template <typename Op, typename Result, typename... Args>
class UnboxedPath<Op, Result(Args...)> final : public c10::OperatorKernel {
 public:
  UnboxedPath(const c10::OperatorHandle& op, c10::KernelFunction tap)
      : op_(op), tap_(std::move(tap)), mutates_(op.schema().is_mutable()) {}

  Result operator()(DispatchKeySet keys, Args... arguments) {
    const ThreadState& thread = thread_state();
    if (thread.inside_op || (thread.paused > 0 && !mutates_) ||
        active_recording.load(std::memory_order_relaxed) == nullptr) {
      keys = next_keys(keys, arguments...);
      return Op::redispatch(keys, std::forward<Args>(arguments)...);
    }
    return tap_.call<Result, Args...>(op_, keys, std::forward<Args>(arguments)...);
  }

 private:
  c10::OperatorHandle op_;
  c10::KernelFunction tap_;
  bool mutates_;
};

template <typename Op>
void wrap_if_named(const c10::OperatorHandle& op, c10::KernelFunction& kernel) {
  if (op.operator_name().name != Op::name || op.operator_name().overload_name != Op::overload_name)
    return;
  kernel = c10::KernelFunction::makeFromUnboxedFunctor<false, UnboxedPath<Op>>(
      std::make_unique<UnboxedPath<Op>>(op, kernel));
}

template <typename... Ops>
void wrap_if_among(std::tuple<Ops...> /*ops*/, const c10::OperatorHandle& op,
                   c10::KernelFunction& kernel) {
  (wrap_if_named<Ops>(op, kernel), ...);
}

}  // namespace

c10::KernelFunction with_unboxed_path(const c10::OperatorHandle& op, c10::KernelFunction tap) {
  wrap_if_among(ops::FrequentOps(), op, tap);
  return tap;
}

}  // namespace torchrepro::recorder
