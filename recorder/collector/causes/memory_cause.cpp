// Chooses why memory ran out: a leak, one long batch, or fragmentation.

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <iterator>
#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "recorder/collector/causes/causes.h"

namespace torchrepro::collector {
namespace {

// A smaller leak is no reason for Linux to kill a process.
constexpr int64_t kLeastLeakOfKilledProcess = 128 << 20;

// Reads a size such as "1.50 GiB" from the allocator's message. The size follows the phrase, or
// else precedes it.
int64_t size_beside(const std::string& message, std::string_view phrase, bool follows) {
  const size_t at = message.find(phrase);
  if (at == std::string::npos) return 0;
  std::istringstream text(follows ? message.substr(at + phrase.size()) : message.substr(0, at));
  std::vector<std::string> words(std::istream_iterator<std::string>(text), {});
  if (words.size() < 2) return 0;
  const size_t number = follows ? 0 : words.size() - 2;
  try {
    return parse_size(words[number] + words[number + 1].substr(0, 3));
  } catch (const InputError&) {
    return 0;
  }
}

// If the request fits into the reserved memory that no tensor uses, that memory lies in pieces. A
// few small pieces are usual, and are not why the device is full.
std::optional<OutOfMemory::Fragmentation> find_fragmentation(const std::string& message,
                                                             int64_t live_bytes) {
  const int64_t requested = size_beside(message, "Tried to allocate", /*follows=*/true);
  const int64_t unused =
      size_beside(message, "is reserved by PyTorch but unallocated", /*follows=*/false);
  if (requested == 0 || unused < requested || 5 * unused < live_bytes) return std::nullopt;
  return {{requested, unused}};
}

// Returns whether the failing step has used the batch.
bool has_used_batch(const Capture& capture, int64_t batch) {
  return std::ranges::any_of(capture.ops, [&](const Op& op) {
    return op.step == capture.ops.back().step &&
           std::ranges::count(op.batch, batch, &BatchTensor::batch) > 0;
  });
}

// The survey of the accelerator with the most bytes stands for a device that the error does not
// name.
const OutOfMemory* survey_of(const journal::Clues& clues, const Device& device) {
  const OutOfMemory* found = nullptr;
  for (const Cause& cause : clues.causes) {
    const auto* survey = std::get_if<OutOfMemory>(&cause);
    if (survey == nullptr || survey->long_batch || (survey->device == "cpu") != device.is_cpu())
      continue;
    if (survey->device == fmt::format("{}:{}", device.type, device.index)) return survey;
    if (found == nullptr || survey->live_bytes > found->live_bytes) found = survey;
  }
  return found;
}

}  // namespace

std::optional<Cause> find_memory_cause(const Capture& capture, const journal::Clues& clues,
                                       const std::function<Capture()>& with_earlier_steps) {
  if (capture.ops.empty()) return std::nullopt;
  if (capture.end.signal == SIGKILL || capture.end.kind == ProcessEnd::Kind::kVanished) {
    const OutOfMemory* host = survey_of(clues, Device());
    const bool has_leak =
        host != nullptr && host->leak && host->leak->bytes >= kLeastLeakOfKilledProcess;
    return has_leak ? std::optional<Cause>(*host) : std::nullopt;
  }
  if (capture.end.kind != ProcessEnd::Kind::kOutOfMemory) return std::nullopt;
  const auto failed = std::ranges::find(capture.ops, Ending::kRaised, &Op::ending);
  Device device = failed != capture.ops.end() ? device_of(capture, *failed) : Device{"cuda"};
  if (capture.end.error == ErrorKind::kHostOutOfMemory) device = {};
  const OutOfMemory* survey = survey_of(clues, device);
  if (survey == nullptr) return std::nullopt;
  OutOfMemory memory = *survey;
  if (!memory.leak) add_growing_tensor(memory, capture, device, with_earlier_steps());
  if (memory.leak) return memory;
  for (const Cause& cause : clues.causes) {
    const auto* other = std::get_if<OutOfMemory>(&cause);
    if (other != nullptr && other->long_batch && has_used_batch(capture, other->long_batch->batch))
      memory.long_batch = other->long_batch;
  }
  if (!memory.long_batch)
    memory.fragmentation = find_fragmentation(fact(capture, facts::kReported), memory.live_bytes);
  return memory;
}

}  // namespace torchrepro::collector
