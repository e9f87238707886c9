// Compares the shapes of a failing iteration with those of the iteration before. An iteration is
// the work on one batch, or one step if the job has no DataLoader.

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "recorder/collector/causes/causes.h"

namespace torchrepro::collector {
namespace {

using Ops = std::span<const Op>;

// The calls of an iteration. A call is a run of ops with one call stack, and is represented by its
// last op with a result. The key is the stack, and the number of earlier calls from that stack.
using Calls = std::map<std::pair<uint32_t, int>, const Op*>;

const View* first_result_of(const Op& op) {
  return op.results.empty() ? nullptr : op.results[0].as<View>();
}

Calls calls_in(Ops ops) {
  Calls calls;
  std::map<uint32_t, int> counts;
  uint32_t last_frame = 0;
  for (const Op& op : ops) {
    if (op.phase != Phase::kForward || op.on_other_thread || op.frame == 0) continue;
    if (std::exchange(last_frame, op.frame) != op.frame) ++counts[op.frame];
    if (first_result_of(op) != nullptr) calls[{op.frame, counts[op.frame]}] = &op;
  }
  return calls;
}

// Returns whether the op comes from the failing call. One of torch's checks in Python raises its
// error at another line of the function than the line that calls the op.
bool is_same_call(const Capture& trace, const Op& op, const Op& failed) {
  if (op.frame == failed.frame || op.frame == 0) return op.frame == failed.frame;
  const Frame& left = trace.frames.at(op.frame - 1);
  const Frame& right = trace.frames.at(failed.frame - 1);
  return left.function == right.function && left.file == right.file &&
         left.file.find("/torch/nn/") != std::string::npos && left.line != right.line;
}

// Returns the iteration in which the failing call last passed, and the iteration that ends with the
// failing op. The trace is cut at the first new step or new batch after each such call.
std::pair<Ops, Ops> last_two_iterations(const Capture& trace, size_t failed) {
  std::vector<size_t> starts = {0};
  int64_t batch = 0;
  for (size_t index = 1; index <= failed; ++index) {
    const Op& op = trace.ops[index];
    int64_t newest = batch;
    for (const BatchTensor& tensor : op.batch) newest = std::max(newest, tensor.batch);
    const auto is_failing_call = [&](const Op& one) {
      return is_same_call(trace, one, trace.ops[failed]);
    };
    const bool is_new =
        std::exchange(batch, newest) != newest || op.step != trace.ops[index - 1].step;
    if (is_new && std::any_of(&trace.ops[starts.back()], &op, is_failing_call))
      starts.push_back(index);
  }
  if (starts.size() < 2) return {};
  const Ops all = trace.ops;
  const size_t before = starts[starts.size() - 2];
  return {all.subspan(before, starts.back() - before),
          all.subspan(starts.back(), failed + 1 - starts.back())};
}

// Returns the first tensor of each field that an op of the iteration uses.
std::map<std::string, const BatchTensor*> fields_in(Ops ops) {
  std::map<std::string, const BatchTensor*> fields;
  for (const Op& op : ops) {
    for (const BatchTensor& tensor : op.batch) fields.emplace(tensor.field, &tensor);
  }
  return fields;
}

// Sets the members that describe the batch. Returns whether more than its number of rows differs.
bool compare_batches(ShapeChange& change, Ops before, Ops now) {
  const auto old_fields = fields_in(before);
  for (const auto& [field, tensor] : fields_in(now)) {
    const auto old = old_fields.find(field);
    if (field.empty() || old == old_fields.end() || old->second->view.sizes == tensor->view.sizes)
      continue;
    Shape with_old_rows = tensor->view.sizes;
    const bool has_rows = tensor->dim >= 0 && old->second->dim == tensor->dim;
    if (has_rows) {
      change.samples = with_old_rows.at(tensor->dim);
      change.samples_before = with_old_rows[tensor->dim] = old->second->view.sizes.at(tensor->dim);
    }
    const bool differs_in_more = with_old_rows != old->second->view.sizes;
    if (differs_in_more || change.field.empty()) {
      change.field = field;
      change.batch = {tensor->view.sizes, old->second->view.sizes};
    }
    if (differs_in_more) return true;
  }
  return false;
}

// Returns whether the batch's number of rows accounts for the difference of two sizes.
bool follows_rows(int64_t size, int64_t size_before, const ShapeChange& change) {
  return size == size_before || (change.samples_before > 0 &&
                                 size * change.samples_before == size_before * change.samples);
}

// Returns the storages that the last op's arguments were computed from, within the iteration.
std::set<uint32_t> storages_leading_to_end(const Capture& trace, Ops ops) {
  std::set<uint32_t> storages;
  const auto add = [&](const View& view) { storages.insert(view.storage); };
  for_each_view(ops.back().arguments, add);
  for (const Op& op : std::views::reverse(ops)) {
    const auto leads_there = [&](const View& view) { return storages.contains(view.storage); };
    if (std::ranges::any_of(writes_of(trace, op), leads_there)) for_each_read(trace, op, add);
  }
  return storages;
}

std::vector<Shape> argument_shapes_of(const Op& op) {
  std::vector<Shape> shapes;
  for_each_view(op.arguments, [&](const View& view) { shapes.push_back(view.sizes); });
  return shapes;
}

// Returns whether the failing call had passed before with the very same shapes, so that the error
// is about something else.
bool has_passed_with_same_shapes(Ops before, const Op& failed) {
  return std::ranges::any_of(before, [&](const Op& op) {
    return op.frame == failed.frame && op.operator_id == failed.operator_id &&
           argument_shapes_of(op) == argument_shapes_of(failed);
  });
}

}  // namespace

std::optional<Cause> find_shape_change(const Capture& capture, size_t failed,
                                       const Capture& with_earlier_steps) {
  const Capture& trace = with_earlier_steps;
  const auto in_trace = std::ranges::find(trace.ops, capture.ops[failed].serial, &Op::serial);
  if (in_trace == trace.ops.end() || in_trace->frame == 0 || in_trace->phase != Phase::kForward)
    return std::nullopt;
  const auto [before, now] = last_two_iterations(trace, in_trace - trace.ops.begin());
  if (before.empty() || has_passed_with_same_shapes(before, *in_trace)) return std::nullopt;

  ShapeChange change;
  // If the samples' own sizes differ, any size may follow from them, but the rank of no tensor
  // does.
  const bool compares_only_ranks = compare_batches(change, before, now);
  const auto follows_batch = [&](const Shape& sizes, const Shape& sizes_before) {
    return std::ranges::equal(sizes, sizes_before, [&](int64_t size, int64_t size_before) {
      return compares_only_ranks || follows_rows(size, size_before, change);
    });
  };
  // If the batch accounts for all of the op's arguments, a shape that departed on the way is
  // harmless.
  const bool is_due_to_batch = std::ranges::any_of(before, [&](const Op& op) {
    return op.frame == in_trace->frame && op.operator_id == in_trace->operator_id &&
           std::ranges::equal(argument_shapes_of(*in_trace), argument_shapes_of(op), follows_batch);
  });
  const auto storages =
      is_due_to_batch ? std::set<uint32_t>() : storages_leading_to_end(trace, now);
  const Calls old_calls = calls_in(before);
  const Op* first = nullptr;
  for (const auto& [key, op] : calls_in(now)) {
    const auto old = old_calls.find(key);
    const View& result = *first_result_of(*op);
    // The failing call has not come to its own result.
    if (old == old_calls.end() || op->frame == in_trace->frame ||
        !storages.contains(result.storage) || (first != nullptr && first < op)) {
      continue;
    }
    const Shape& sizes_before = first_result_of(*old->second)->sizes;
    if (follows_batch(result.sizes, sizes_before)) continue;
    first = op;
    change.first = {result.sizes, sizes_before};
  }
  const auto in_capture = first != nullptr
                              ? std::ranges::find(capture.ops, first->serial, &Op::serial)
                              : capture.ops.end();
  if (in_capture != capture.ops.end()) change.first_at = place_of(capture, *in_capture);
  return change.first_at || !change.field.empty() ? std::optional<Cause>(change) : std::nullopt;
}

}  // namespace torchrepro::collector
