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

void cut_here(const Capture& capture, const Subset& ops, const ReplayOptions& options, Depth depth,
              int answer) {
  replayer::Observer nobody;
  const auto target = replayer::enter_mode(capture, options).value();
  replayer::Interpreter interpreter(capture, options, depth, target, nobody);
  Capture edited = capture;
  std::map<uint32_t, replayer::CertaintyMap> provided;  // By the kept ops and their snapshots.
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
      interpreter.step(index);
      interpreter.release(index);
    }
  }
  write_capture(keep_ops(edited, ops), answer);
}

}  // namespace

std::optional<Capture> cut_out(const Capture& capture, const Subset& ops,
                               const ReplayOptions& options, Depth depth) {
  auto ended = sandbox::run_in_child(
      [&](int answer) {
        try {
          cut_here(capture, ops, options, depth, answer);
        } catch (const c10::Error&) {  // The device died on the way, and so nothing was written.
          return;
        }
      },
      options.timeout, /*quiet=*/true);
  auto* answer = std::get_if<Descriptor>(&ended);
  if (answer == nullptr || ::lseek(answer->get(), 0, SEEK_END) == 0) return std::nullopt;
  return read_capture(std::move(*answer), "the minimizer's own case");
}

}  // namespace torchrepro::python_runner
