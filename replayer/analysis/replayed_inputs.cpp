#include "replayer/analysis/replayed_inputs.h"

#include <algorithm>

#include "base/sandbox/child.h"
#include "replayer/analysis/late_snapshots.h"
#include "replayer/engine/enter_mode.h"
#include "replayer/engine/interpreter.h"

namespace torchrepro {
namespace {

// Writes each view's certainty in one byte, followed by its elements if they are known.
void write_replayed_views(const Capture& whole, size_t op, const std::vector<View>& views,
                          const ReplayOptions& options, int file) {
  const auto target = replayer::enter_mode(whole, options);
  replayer::Observer no_observer;
  replayer::Interpreter interpreter(whole, options, Depth::kKnown, target.value(), no_observer);
  const bool is_update = whole.ops[op].phase == Phase::kOptimizer;
  interpreter.run_up_to(op,
                        is_update ? replayer::Weights::kAsTrained : replayer::Weights::kAsSaved);
  for (const View& view : views) {
    const Certainty certainty = interpreter.memory().certainty(view);
    write_fully(file, std::as_bytes(std::span(&certainty, 1)));
    if (is_known(certainty)) write_fully(file, interpreter.memory().read(view));
  }
}

}  // namespace

void add_replayed_inputs(Capture& capture, const Capture& whole, size_t op,
                         const std::vector<View>& inputs, const ReplayOptions& options) {
  std::vector<View> views;
  for (View view : inputs) {
    if (is_saved_for(capture, op, view) || element_count(view.sizes) == 0) continue;
    // An expanded dimension repeats its elements, which a snapshot holds once.
    for (size_t dim = 0; dim < view.sizes.size(); ++dim) {
      if (view.strides[dim] == 0) view.sizes[dim] = 1;
    }
    view.conjugate = view.negative = false;
    if (std::ranges::count(views, view) == 0) views.push_back(std::move(view));
  }
  if (views.empty()) return;
  auto ended = sandbox::run_in_child(
      [&](int file) { write_replayed_views(whole, op, views, options, file); }, options.timeout,
      /*quiet=*/true);
  auto* result = std::get_if<Descriptor>(&ended);
  if (result == nullptr) return;
  const auto file = std::make_shared<Descriptor>(std::move(*result));
  int64_t start = 0;
  for (const View& view : views) {
    Certainty certainty = Certainty::kMissing;
    read_fully(file->get(), start++, std::as_writable_bytes(std::span(&certainty, 1)));
    if (!is_known(certainty)) continue;
    const auto kind =
        certainty == Certainty::kExact ? kind_for(capture, op, view) : SnapshotKind::kUnverified;
    Blob bytes(byte_count(view), [file, start](int64_t offset, std::span<std::byte> into) {
      read_fully(file->get(), start + offset, into);
    });
    capture.ops[op].snapshots.push_back({kind, view, std::move(bytes)});
    start += byte_count(view);
  }
}

}  // namespace torchrepro
