#include "recorder/call_stacks.h"

#include <xxhash.h>

namespace torchrepro::recorder {
namespace {

uint64_t hash_of(std::span<const RawFrame> frames) {
  return XXH3_64bits(frames.data(), frames.size_bytes());
}

}  // namespace

uint32_t CallStacks::current(std::unique_lock<std::mutex>& lock) {
  if (source_.walk == nullptr) return 0;
  const auto frames = std::span(frames_).first(source_.walk(frames_.data(), frames_.size()));
  if (const auto found = ids_.find(hash_of(frames)); found != ids_.end()) return found->second;
  return frames.empty() || full_ ? 0 : define({frames.begin(), frames.end()}, lock);
}

uint32_t CallStacks::define(std::vector<RawFrame> frames, std::unique_lock<std::mutex>& lock) {
  const auto hash_at = [&](size_t depth) { return hash_of(std::span(frames).subspan(depth)); };
  size_t unknown = 0;
  while (unknown < frames.size() && ids_.count(hash_at(unknown)) == 0) ++unknown;
  std::vector<SourceLine> lines(unknown);
  lock.unlock();
  for (size_t depth = 0; depth < unknown; ++depth) lines[depth] = source_.describe(depth);
  lock.lock();

  uint32_t caller = unknown < frames.size() ? ids_[hash_at(unknown)] : 0;
  for (size_t depth = unknown; depth-- > 0;) {
    const auto& [file, function, line, text, module] = lines[depth];
    buffer_.start(caller, line, file, function, text, module);
    if (!journal_.define(journal::Kind::kFrame, buffer_.bytes())) {
      full_ = journal_.room(Need::kNormal) > 0;  // Else it is only full for the moment.
      return 0;
    }
    caller = ids_[hash_at(depth)] = ++last_id_;
  }
  return caller;
}

}  // namespace torchrepro::recorder
