#include "replayer/analysis/samples/element_sources.h"

#include <ATen/ops/arange.h>

#include <algorithm>

#include "pytorch/ops/moves.h"
#include "replayer/engine/kernel.h"

namespace torchrepro::analysis {
namespace {

constexpr int64_t kMostElements = 1 << 26;

bool is_source(const ops::Move& move, const Parameter& parameter) {
  return std::ranges::find(move.sources, parameter.name) != move.sources.end();
}

std::optional<Sources> through_elementwise(const Capture& capture, size_t index, const View& output,
                                           const std::vector<Shape>& positions) {
  Sources sources;
  bool broadcasts = true;
  for_each_read(capture, capture.ops[index], [&](const View& input) {
    const auto extra = std::ssize(output.sizes) - std::ssize(input.sizes);
    broadcasts &= extra >= 0;
    if (extra < 0) return;
    Elements elements{index, input.storage, {}};
    for (const auto& position : positions) {
      Shape at(position.begin() + extra, position.end());
      for (size_t dim = 0; dim < at.size(); ++dim) at[dim] = input.sizes[dim] == 1 ? 0 : at[dim];
      elements.addresses.push_back(address_of(input, at));
    }
    sources.inputs.push_back(std::move(elements));
  });
  sources.constant = sources.inputs.empty();
  return broadcasts ? std::optional(sources) : std::nullopt;
}

}  // namespace

void SourceFinder::observe(size_t index, replayer::Memory& memory) {
  const Op& op = capture_.ops[index];
  const auto* move = ops::move_of(capture_, op);
  if (move == nullptr || move->whole_copy) return;
  const auto& parameters = operator_of(capture_, op).parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (is_source(*move, parameters[i]) || !reads(parameters[i].access)) continue;
    for_each_view(op.arguments[i], [&](const View& view) {
      if (is_known(memory.certainty(view)))
        indices_and_masks_[index].emplace_back(
            view, memory.tensor(view).to(at::kCPU, memory.tensor(view).scalar_type(), false,
                                         /*copy=*/true));
    });
  }
}

// Runs the op on inputs in which each element holds a unique serial number, and reads from the
// output where each element went.
std::optional<Sources> SourceFinder::through_move(size_t index, const View& output,
                                                  const std::vector<Shape>& positions) {
  Op op = capture_.ops[index];
  const Operator& recorded = operator_of(capture_, op);
  const auto& move = *ops::move_of(capture_, op);
  if (op.results.empty() || op.results[0] != Value{output}) return std::nullopt;
  for (size_t i = 0; i < op.arguments.size(); ++i) {
    const bool fills =
        is_source(move, recorded.parameters[i]) || recorded.parameters[i].name == "value";
    const Value& value = op.arguments[i];
    if (fills && (value.as<int64_t>() || value.as<double>() || value.as<bool>()))
      op.arguments[i] = {int64_t{0}};
  }

  std::map<int64_t, View> numbered;  // Keyed by the serial number of the view's first element.
  int64_t next = 1;
  const auto tensor = [&](const View& view, const Parameter& parameter) {
    if (!is_source(move, parameter)) {
      const auto& known = indices_and_masks_[index];
      const auto found = std::ranges::find(known, view, &std::pair<View, at::Tensor>::first);
      lacked_values_ |= found == known.end();
      if (found == known.end()) throw replayer::Unavailable("an index is unknown");
      return found->second;
    }
    const int64_t first = std::exchange(next, next + element_count(view.sizes));
    if (next > kMostElements) throw replayer::Unavailable("a source is too large");
    numbered[first] = view;
    return at::arange(first, next, at::kLong).view(view.sizes);
  };
  const auto handle = replayer::find_op(recorded);
  auto stack =
      replayer::build_arguments(handle.schema(), recorded, op,
                                {tensor, [](const Device&) { return c10::Device(c10::kCPU); }});
  replayer::call(handle, stack, c10::kCPU);
  const auto serials = stack.at(0).toTensor().to(at::kLong).contiguous();
  if (serials.sizes() != output.sizes) return std::nullopt;

  Sources sources;
  std::map<int64_t, size_t> index_of;
  const View layout = contiguous_view(0, DType::kUInt8, output.sizes);
  for (const auto& position : positions) {
    const int64_t serial = serials.const_data_ptr<int64_t>()[address_of(layout, position)];
    sources.constant |= serial <= 0;
    if (serial <= 0) continue;
    const auto& [first, view] = *std::prev(numbered.upper_bound(serial));
    const auto [entry, added] = index_of.try_emplace(first, sources.inputs.size());
    if (added) sources.inputs.push_back({index, view.storage, {}});
    sources.inputs[entry->second].addresses.push_back(
        address_of(view, unravel(serial - first, view.sizes)));
  }
  return sources;
}

std::optional<Sources> SourceFinder::follow_back(size_t index, const View& output,
                                                 const std::vector<Shape>& positions) {
  const Op& op = capture_.ops[index];
  const Operator& recorded = operator_of(capture_, op);
  if (op.ending != Ending::kReturned || recorded.effect != Effect::kCompute || op.random) {
    return std::nullopt;
  }
  try {
    const auto* move = ops::move_of(capture_, op);
    if (move != nullptr && !move->whole_copy) return through_move(index, output, positions);
    bool reads_tensors = false;
    bool converts = false;
    for_each_read(capture_, op, [&](const View& input) {
      reads_tensors = true;
      converts |= is_discrete(output.dtype) && !is_discrete(input.dtype);
    });
    if (move == nullptr && reads_tensors &&
        !replayer::find_op(recorded).hasTag(at::Tag::pointwise)) {
      return std::nullopt;
    }
    auto sources = through_elementwise(capture_, index, output, positions);
    if (sources) sources->computed = move == nullptr || converts;
    return sources;
  } catch (const replayer::Unavailable&) {
    return std::nullopt;
  } catch (const c10::Error&) {
    return std::nullopt;
  }
}

}  // namespace torchrepro::analysis
