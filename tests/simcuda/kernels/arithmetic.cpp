#include "arithmetic.h"

#include <cstring>

#include "../runtime/hooks.h"
#include "fallbacks.h"

namespace simcuda {
namespace {

// The name prefixes of the ops whose CUDA kernels assert on values that the CPU kernels reject.
constexpr std::string_view kAsserting[] = {"assert_async",
                                           "bernoulli",
                                           "binary_cross_entropy",
                                           "embedding",
                                           "gather",
                                           "index",
                                           "masked_scatter",
                                           "max_unpool",
                                           "multi_margin",
                                           "multinomial",
                                           "nll_loss",
                                           "poisson",
                                           "put",
                                           "repeat_interleave",
                                           "scatter",
                                           "take"};

bool asserts(const c10::OperatorHandle& op) {
  const auto name = short_name(op);
  return std::ranges::any_of(kAsserting, [&](auto start) { return name.starts_with(start); });
}

bool is_narrow(at::ScalarType dtype) { return dtype == at::kHalf || dtype == at::kBFloat16; }

Stack run(const c10::OperatorHandle& op, Stack values) {
  if (const Fallback fallback = find_fallback(op.operator_name()))
    return fallback({op.schema(), values});
  // In torch 2.11 the CPU's gather misreads an expanded int32 index, which CUDA's embedding passes
  // to it.
  if (const auto i = op.schema().argumentIndexWithName("index"); i && values[*i].isTensor()) {
    values[*i] = values[*i].toTensor().to(at::kLong);
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &values);
  return values;
}

// Runs the op in float32, since CUDA accepts half precision in places where the CPU does not.
// Returns nothing if no argument has half precision.
std::optional<Stack> run_in_float(const c10::OperatorHandle& op, const Stack& arguments) {
  std::vector<std::pair<Tensor, Tensor>> widened;
  auto wide = map_tensors(arguments, [&](const Tensor& tensor) {
    if (!is_narrow(tensor.scalar_type())) return tensor;
    return widened.emplace_back(tensor, tensor.to(at::kFloat)).second;
  });
  const auto& schema = op.schema();
  if (const auto index = schema.argumentIndexWithName("half_to_float")) wide[*index] = false;
  if (const auto index = schema.argumentIndexWithName("input_dtype")) {
    wide[*index] = at::kFloat;
  } else if (widened.empty()) {
    return std::nullopt;
  }
  auto results = run(op, wide);
  for (const auto& [narrow, copy] : widened) {
    if (copy.sizes() == narrow.sizes() && !copy.to(narrow.dtype()).equal(narrow) &&
        narrow.is_non_overlapping_and_dense()) {
      narrow.copy_(copy);
    }
  }
  return results;
}

void store(const Tensor& value, const Tensor& result, bool is_first) {
  if (!value.defined() || !result.defined() || result.numel() == 0) return;
  if (value.numel() == result.numel()) {
    const bool in_place =
        value.const_data_ptr() == result.const_data_ptr() && value.strides() == result.strides();
    if (!in_place) result.copy_(value.reshape(result.sizes()));
    return;
  }
  // The state that an op keeps for its backward pass may have another shape on the CPU.
  TORCH_CHECK(!is_first, "simcuda: the CPU gives ", value.sizes(), " for ", result.sizes());
  result.zero_();
}

}  // namespace

std::string_view short_name(const c10::OperatorHandle& op) {
  const std::string_view name = op.schema().name();
  return name.substr(name.find_first_not_of('_', name.rfind(':') + 1));
}

bool is_computable(const c10::OperatorHandle& op) {
  return find_fallback(op.operator_name()) != nullptr ||
         op.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU);
}

Stack evaluate(const c10::OperatorHandle& op, const Stack& arguments,
               std::optional<uint64_t> seed) {
  std::optional<ScopedSeed> generator;
  if (seed) generator.emplace(*seed);
  try {
    try {
      return run(op, arguments);
    } catch (const std::exception&) {
      if (auto results = run_in_float(op, arguments)) return *results;
      throw;
    }
  } catch (const std::exception& error) {
    // Shapes and dtypes have passed CUDA's own checks by now, so the error is about a value.
    const std::string text(error.what(), std::strcspn(error.what(), "\n"));
    if (asserts(op) && text.find("not implemented for") == std::string::npos) {
      throw Fault{cudaErrorAssert,
                  op.schema().name() + ": block: [0,0,0], thread: [0,0,0] Assertion failed.\n"};
    }
    // CUDA's multilabel margin loss uses its targets unchecked.
    const bool unchecked =
        text == "ZeroDivisionError" || (short_name(op).starts_with("multilabel_margin") &&
                                        text.find("out of range") != std::string::npos);
    TORCH_CHECK(unchecked, "simcuda cannot compute ", op.operator_name(), ": ", text);
    return {};  // A real GPU continues without an error.
  }
}

void store(const Stack& values, const Stack& results) {
  for (size_t i = 0; i < std::min(values.size(), results.size()); ++i) {
    const auto from = tensors_in(values[i]);
    const auto to = tensors_in(results[i]);
    for (size_t j = 0; j < std::min(from.size(), to.size()); ++j) store(from[j], to[j], i == 0);
  }
}

}  // namespace simcuda
