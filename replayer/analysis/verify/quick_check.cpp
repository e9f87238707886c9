#include "replayer/analysis/verify/quick_check.h"

#include <ATen/Parallel.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>

#include "pytorch/ops/accuracy.h"
#include "replayer/analysis/verify/reference.h"
#include "replayer/engine/kernel.h"

namespace torchrepro::analysis {
namespace {

// A slice fits in a core's cache on the CPU, and is large enough to occupy a GPU.
constexpr int64_t kSliceElementsForThread = 1 << 16;
constexpr int64_t kSliceElementsOnDevice = 1 << 24;

// A range of one dimension. The dimension counts from the end, as broadcasting aligns shapes there.
// A length of 0 stands for the whole tensor.
struct Slice {
  int64_t dim = -1;
  int64_t start = 0;
  int64_t length = 0;

  [[nodiscard]] bool cuts(c10::IntArrayRef sizes) const {
    return length > 0 && std::ssize(sizes) >= -dim && sizes[sizes.size() + dim] > 1;
  }
  [[nodiscard]] at::Tensor of(const at::Tensor& tensor) const {
    return tensor.defined() && cuts(tensor.sizes()) ? tensor.narrow(dim, start, length) : tensor;
  }
};

std::vector<Slice> slices_of(c10::IntArrayRef sizes, c10::Device device) {
  const int64_t most =
      device.is_cpu() ? kSliceElementsForThread * at::get_num_threads() : kSliceElementsOnDevice;
  const int64_t wanted = (element_count(sizes) + most - 1) / most;
  if (wanted <= 1) return {Slice{}};
  // Slices of an outer dimension are contiguous.
  const int64_t enough = std::min(wanted, std::ranges::max(sizes));
  const auto* size = std::ranges::find_if(sizes, [&](int64_t one) { return one >= enough; });
  const int64_t length = *size / enough;
  std::vector<Slice> slices;
  for (int64_t start = 0; start < *size; start += length)
    slices.push_back({size - sizes.end(), start, std::min(length, *size - start)});
  return slices;
}

// Returns true if a slice of the inputs gives the same slice of each output.
bool is_elementwise(const Capture& ops, const std::vector<Output>& outputs) {
  const Operator& recorded = ops.operators[0];
  const auto has_other_sizes = [&](const Output& output) {
    return output.values.sizes() != outputs[0].values.sizes();
  };
  const auto is_sparse = [](const Value& value) { return value.as<Sparse>() != nullptr; };
  return (replayer::find_op(recorded).hasTag(at::Tag::pointwise) ||
          ops::accuracy_of(recorded).works_by_item) &&
         std::ranges::none_of(outputs, has_other_sizes) &&
         std::ranges::none_of(ops.ops[0].arguments, is_sparse);
}

LiveCase slice_of_case(LiveCase live, const Slice& slice) {
  for_each_view(live.ops.ops[0].arguments, [&](View& view) {
    if (!slice.cuts(view.sizes)) return;
    view.sizes[view.sizes.size() + slice.dim] = slice.length;
    view.strides = contiguous_strides(view.sizes);
  });
  for (at::Tensor& input : live.inputs) input = slice.of(input);
  return live;
}

// Accumulates the largest error of one output, and the largest magnitude of its reference.
struct Deviation {
  double error = 0;
  double largest = 0;
  bool is_measured = false;

  void add(const at::Tensor& found, const at::Tensor& expected) {
    is_measured = true;
    const auto right = expected.to(found.device());
    if (is_discrete(dtype_of(found))) {
      if (found.ne(right).any().item<bool>()) error = INFINITY;
      return;
    }
    for (const Slice& slice : slices_of(found.sizes(), found.device())) {
      const auto reals = as_reals(slice.of(right));
      const auto [least_error, most_error] = as_reals(slice.of(found)).sub(reals).aminmax();
      const auto [least, most] = reals.aminmax();
      // One copy fetches all four numbers, since each copy waits for the device.
      const auto fetched = at::stack({least_error, most_error, least, most}).cpu();
      const auto* ends = fetched.const_data_ptr<double>();
      error = std::isnan(ends[0]) ? INFINITY : std::max({error, -ends[0], ends[1]});
      largest = std::max({largest, -ends[2], ends[3]});
    }
  }

  [[nodiscard]] double share_of_allowed(DType dtype, const CaseProperties& properties) const {
    if (is_discrete(dtype)) return error;
    // Reference has its own rules for values at the end of a dtype's range.
    if (largest >= range_of(dtype).largest) return INFINITY;
    return error / properties.allowed_error(dtype, largest);
  }
};

}  // namespace

std::optional<double> check_quickly(const LiveCase& live, const CaseProperties& properties,
                                    const std::vector<Output>& outputs, c10::Device device) {
  if (outputs.empty()) return std::nullopt;
  LiveCase wide{in_float_dtype(live.ops, DType::kFloat64), live.inputs};
  auto found = outputs;
  if (device.is_cpu()) {
    for (at::Tensor& input : wide.inputs) input = input.defined() ? input.cpu() : input;
    for (Output& output : found) output.values = output.values.cpu();
  }
  std::vector<Deviation> deviations(found.size());
  for (const Slice& slice : is_elementwise(live.ops, found)
                                ? slices_of(found[0].values.sizes(), device)
                                : std::vector{Slice{}}) {
    const auto expected = run_live_case(slice_of_case(wide, slice), device);
    if (!expected) return std::nullopt;
    for (size_t i = 0; i < found.size(); ++i) {
      if (!is_comparable(live.ops, found, found[i])) continue;
      const Output own{found[i].id, slice.of(found[i].values)};
      if (const Output* right = find_counterpart(*expected, own)) {
        deviations[i].add(own.values, right->values);
      } else if (slice.length > 0) {
        return INFINITY;
      }
    }
  }
  std::optional<double> worst;
  for (size_t i = 0; i < found.size(); ++i) {
    if (!deviations[i].is_measured) continue;
    worst = std::max(worst.value_or(0),
                     deviations[i].share_of_allowed(dtype_of(found[i].values), properties));
  }
  return worst;
}

}  // namespace torchrepro::analysis
