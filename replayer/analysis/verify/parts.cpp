#include "replayer/analysis/verify/parts.h"

#include <algorithm>
#include <set>

#include "pytorch/ops/accuracy.h"

namespace torchrepro::analysis {
namespace {

constexpr int64_t kVectorBytes = 16;  // Kernels choose their vector width by this alignment.
// A small input is copied even if the op claims only to read it, since some kernels use an input as
// scratch space.
constexpr int64_t kLargestCopiedAnyway = 1 << 20;
// A larger copy is kept on the host, because the job may have filled its device.
constexpr int64_t kLargestCopyOnDevice = 64 << 20;

// Returns the length of the op's lists, or 0 if the op cannot be split by item.
size_t count_items(const Capture& capture, const Op& op) {
  if (!ops::accuracy_of(operator_of(capture, op)).works_by_item) return 0;
  std::set<size_t> lengths;
  for (const Value& argument : op.arguments) {
    const auto* list = argument.as<Value::List>();
    if (list != nullptr && !list->empty()) lengths.insert(list->size());
    // Such a tensor holds one scalar for each item.
    const auto* view = argument.as<View>();
    if (view != nullptr && element_count(view->sizes) != 1) return 0;
  }
  return lengths.size() == 1 ? *lengths.begin() : 0;
}

Op call_on_item(const Op& op, size_t item) {
  Op call{
      .operator_id = op.operator_id, .settings = op.settings, .default_dtype = op.default_dtype};
  for (const Value& argument : op.arguments) {
    const auto* list = argument.as<Value::List>();
    call.arguments.push_back(list != nullptr && !list->empty() ? Value{Value::List{(*list)[item]}}
                                                               : argument);
  }
  return call;
}

std::vector<Value> layout_of(const Capture& capture, const Op& op) {
  auto layout = op.arguments;
  for_each_view(layout, [&](View& view) {
    view.storage = capture.storages[view.storage].device.is_cpu() ? 0 : 1;
    view.offset = view.offset * info(view.dtype).size % kVectorBytes;
  });
  return layout;
}

class Splitter {
 public:
  Splitter(const Capture& capture, const Op& op, replayer::Memory& memory)
      : capture_(capture), op_(op), memory_(memory) {
    for_each_write(capture, op, [&](const View& view) { written_.insert(view.storage); });
  }

  Part make_part(const Op& call, std::optional<size_t> item) {
    const auto input_of = [&](const View& view) {
      auto values = memory_.tensor(view);
      if (!is_written(view) && (item || byte_count(view) > kLargestCopiedAnyway)) return values;
      return byte_count(view) > kLargestCopyOnDevice ? on_host(values) : values.clone();
    };
    return {item, layout_of(capture_, call), case_of(capture_, call, input_of)};
  }

  std::vector<Part> sample_items(size_t count, int64_t most_copied) {
    const double share = static_cast<double>(most_copied) / std::max(copied_bytes(op_), 1.0);
    std::vector<Part> parts;
    double allowance = 0;
    for (size_t item = 0; item < count; ++item) {
      const Op call = call_on_item(op_, item);
      const auto layout = layout_of(capture_, call);
      const double bytes = copied_bytes(call);
      if (item + 1 < count && std::ranges::find(parts, layout, &Part::layout) != parts.end()) {
        allowance += share * bytes;
        if (allowance < bytes) continue;
        allowance -= bytes;
      }
      parts.push_back(make_part(call, item));
    }
    return parts;
  }

 private:
  [[nodiscard]] bool is_written(const View& view) const { return written_.contains(view.storage); }

  [[nodiscard]] double copied_bytes(const Op& call) const {
    int64_t bytes = 0;
    for_each_read(capture_, call,
                  [&](const View& view) { bytes += is_written(view) ? byte_count(view) : 0; });
    return static_cast<double>(bytes);
  }

  const Capture& capture_;
  const Op& op_;
  replayer::Memory& memory_;
  std::set<uint32_t> written_;
};

}  // namespace

OpParts split_into_parts(const Capture& capture, size_t op, replayer::Memory& memory,
                         int64_t most_copied) {
  const Op& call = capture.ops[op];
  Splitter splitter(capture, call, memory);
  const size_t items = count_items(capture, call);
  if (items == 0) return {op, {splitter.make_part(call, std::nullopt)}};
  auto parts = splitter.sample_items(items, most_copied);
  const bool is_sample = parts.size() < items;
  return {op, std::move(parts), is_sample};
}

std::vector<Output> outputs_of_part(const Part& part, std::vector<Output> outputs) {
  if (!part.item) return outputs;
  std::erase_if(outputs, [&](const Output& output) { return output.id.item != part.item; });
  for (Output& output : outputs) output.id.item = 0;
  return outputs;
}

}  // namespace torchrepro::analysis
