#include "recorder/call_stacks.h"

#include <xxhash.h>

namespace torchrepro::recorder {
namespace {

// How many entries `ids_` may hold beyond two for each defined frame. Past that it is cleared, and
// each stack is described again.
constexpr size_t kMostIdentities = 1 << 16;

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
  if (ids_.size() > kMostIdentities + 2 * defined_.size()) ids_.clear();
  size_t unknown = 0;
  while (unknown < frames.size() && ids_.count(hash_at(unknown)) == 0) ++unknown;
  uint32_t caller = unknown < frames.size() ? ids_[hash_at(unknown)] : 0;
  std::vector<SourceLine> lines(unknown);
  lock.unlock();
  for (size_t depth = 0; depth < unknown; ++depth) lines[depth] = source_.describe(depth);
  lock.lock();

  for (size_t depth = unknown; depth-- > 0;) {
    const auto& [file, function, line, text, module] = lines[depth];
    buffer_.start(caller, line, file, function, text, module);
    // A module that is made anew in each step has a new identity, and the same description.
    const uint64_t description = XXH3_64bits(buffer_.bytes().data(), buffer_.bytes().size());
    if (defined_.count(description) == 0) {
      if (!journal_.define(journal::Kind::kFrame, buffer_.bytes())) {
        full_ = journal_.room(Need::kNormal) > 0;  // Else it is only full for the moment.
        return 0;
      }
      defined_[description] = ++last_id_;
    }
    caller = ids_[hash_at(depth)] = defined_[description];
  }
  return caller;
}

}  // namespace torchrepro::recorder
