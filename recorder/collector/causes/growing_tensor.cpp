// Finds a tensor that each iteration replaces with a larger one, as `all = torch.cat([all, new])`
// does. Such a tensor is always young, so the survey of the living storages cannot see it grow.

#include <algorithm>
#include <map>

#include "recorder/collector/causes/causes.h"

namespace torchrepro::collector {
namespace {

// A tensor has piled up if it holds at least so many iterations' additions.
constexpr int64_t kLeastAdditions = 4;

// An op whose result is larger than its largest argument.
struct Enlargement {
  const Op* op = nullptr;
  int iteration = 0;
  int64_t bytes = 0;
  int64_t added_bytes = 0;
};

}  // namespace

void add_growing_tensor(OutOfMemory& memory, const Capture& capture, const Device& device,
                        const Capture& with_earlier_steps) {
  const Capture& trace = with_earlier_steps;
  std::map<uint32_t, Enlargement> by_result;
  int iteration = 0;
  std::pair<int64_t, int64_t> step_and_batch;
  for (const Op& op : trace.ops) {
    auto newest = std::pair(op.step, step_and_batch.second);
    for (const BatchTensor& tensor : op.batch)
      newest.second = std::max(newest.second, tensor.batch);
    if (std::exchange(step_and_batch, newest) != newest) ++iteration;

    const View* largest = nullptr;
    for_each_view(op.arguments, [&](const View& view) {
      if (largest == nullptr || byte_count(view) > byte_count(*largest)) largest = &view;
    });
    if (largest == nullptr || device_of(trace, op).type != device.type) continue;
    const auto before = by_result.find(largest->storage);
    if (before != by_result.end() && before->second.op->frame == op.frame &&
        before->second.iteration < iteration) {
      const auto& [maker, made_in, bytes, added_bytes] = before->second;
      // The capture numbers its call stacks on its own.
      const auto own = std::ranges::find(capture.ops, op.serial, &Op::serial);
      const auto same = own != capture.ops.end()
                            ? own
                            : std::ranges::find(capture.ops, maker->serial, &Op::serial);
      if (bytes >= kLeastAdditions * added_bytes && 4 * bytes >= memory.live_bytes &&
          same != capture.ops.end()) {
        memory.leak = {bytes, added_bytes, std::nullopt, {{{same->frame}, bytes}}};
        memory.counts_steps = maker->step != op.step;
        memory.curve.clear();
      }
    }
    for_each_view(op.results, [&](const View& view) {
      if (view.storage != largest->storage && byte_count(view) > byte_count(*largest))
        by_result[view.storage] = {&op, iteration, byte_count(view),
                                   byte_count(view) - byte_count(*largest)};
    });
  }
}

}  // namespace torchrepro::collector
