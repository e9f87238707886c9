#include "replayer/python_runner/cut.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/sandbox/child.h"
#include "formats/file/reader.h"
#include "formats/file/writer.h"
#include "replayer/engine/enter_mode.h"
#include "replayer/engine/interpreter.h"
#include "replayer/python_runner/snapshot_values.h"

namespace torchrepro::python_runner {
namespace {

Snapshot snapshot_of(View view, replayer::Memory& memory) {
  view = without_repeats(view);
  if (memory.certainty(view) == Certainty::kMissing) {
    if (memory.is_all_missing(view)) return filled(view, 0);
    memory.fill_missing(view, /*seeded=*/false);
  }
  return {SnapshotKind::kInput, view, Blob(memory.read(view))};
}

// Replays the capture and writes the case to `output`. This runs kernels, so call it in a child.
void cut_in_this_process(const Capture& capture, const Subset& ops, const ReplayOptions& options,
                         Depth depth, int output) {
  replayer::Observer no_observer;
  const auto target = replayer::enter_mode(capture, options).value();
  replayer::Interpreter interpreter(capture, options, depth, target, no_observer);
  Capture edited = capture;
  // For each storage, the bytes that the kept ops write or that their snapshots hold.
  std::map<uint32_t, replayer::CertaintyMap> provided;
  const auto provide = [&](const View& view) {
    provided[view.storage].set(view, Certainty::kExact);
  };
  const auto cut = [&](size_t index) {
    Op& op = edited.ops[index];
    op.snapshots.clear();
    op.extremes.clear();
    op.batch.clear();
    for_each_read(capture, op, [&](const View& view) {
      if (is_known(provided[view.storage].worst(view))) return;
      if (depth == Depth::kEverything) interpreter.memory().fill_missing(view, /*seeded=*/true);
      op.snapshots.push_back(snapshot_of(view, interpreter.memory()));
      if (ops.size() > 1) provide(view);
    });
    for_each_write(capture, op, provide);
  };
  if (ops.size() == 1) {
    interpreter.run_up_to(ops[0]);
    cut(ops[0]);
  } else {
    for (size_t index = 0; index <= ops.back(); ++index) {
      interpreter.load(index);
      if (std::ranges::binary_search(ops, index)) cut(index);
      if (index == ops.back()) break;
      interpreter.execute(index);
      interpreter.release(index);
    }
  }
  write_capture(keep_ops(edited, ops), output);
}

}  // namespace

std::optional<Capture> cut_out(const Capture& capture, const Subset& ops,
                               const ReplayOptions& options, Depth depth) {
  auto ended = sandbox::run_in_child(
      [&](int output) {
        try {
          cut_in_this_process(capture, ops, options, depth, output);
        } catch (const c10::Error&) {  // A device fault ended the replay. No case is written.
          return;
        }
      },
      options.timeout, /*quiet=*/true);
  auto* output = std::get_if<Descriptor>(&ended);
  if (output == nullptr || ::lseek(output->get(), 0, SEEK_END) == 0) return std::nullopt;
  return read_capture(std::move(*output), "the ops that were cut out of the capture");
}

}  // namespace torchrepro::python_runner
