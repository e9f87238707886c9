#include "recorder/collector/causes/causes.h"

#include <algorithm>

#include "formats/process_end.h"

namespace torchrepro::collector {
namespace {

std::optional<Cause> find_cause(Capture& capture, const Failure& failure,
                                const journal::Clues& clues,
                                const std::function<Capture()>& with_earlier_steps) {
  const TrainingError error = training_error_in(failure.causes);
  if (error >= TrainingError::kUnusedParameter) return find_reducer_cause(capture, clues);
  if (error != TrainingError::kNone)
    return error == clues.autograd.error ? find_autograd_cause(capture, clues) : std::nullopt;
  if (auto memory = find_memory_cause(capture, clues, with_earlier_steps)) return memory;
  const auto failed = std::ranges::find_if(capture.ops, raised_by_itself);
  if (failed != capture.ops.end() && capture.end.error == ErrorKind::kOther)
    return find_shape_change(capture, failed - capture.ops.begin(), with_earlier_steps());
  if (const auto& hang = failure.hang; hang && hang->threads) {
    return Stall{hang->idle_seconds,
                 hang->uses_device ? std::optional(hang->device_behind) : std::nullopt,
                 add_threads(capture, *hang->threads)};
  }
  return std::nullopt;
}

}  // namespace

void add_cause(Capture& capture, const Failure& failure, const journal::Clues& clues,
               const std::function<Capture()>& with_earlier_steps) {
  if (const auto cause = find_cause(capture, failure, clues, with_earlier_steps))
    store_cause(capture, *cause);
}

std::optional<uint32_t> storage_with_id(const Capture& capture, uint64_t journal_id) {
  const auto found = std::ranges::find(capture.storages, journal_id, &Storage::journal_id);
  if (journal_id == 0 || found == capture.storages.end()) return std::nullopt;
  return found - capture.storages.begin();
}

}  // namespace torchrepro::collector
