#include "recorder/call_stacks.h"

#include <xxhash.h>

namespace torchrepro::recorder {
namespace {

uint64_t hash_of(std::span<const RawFrame> frames) {
  return XXH3_64bits(frames.data(), frames.size_bytes());
}

}  // namespace

uint32_t CallStacks::current() {
  if (source_.walk == nullptr) return 0;
  return define(std::span(frames_).first(source_.walk(frames_.data(), frames_.size())));
}

uint32_t CallStacks::define(std::span<const RawFrame> frames) {
  if (frames.empty()) return 0;
  const uint64_t hash = hash_of(frames);
  if (const auto found = ids_.find(hash); found != ids_.end()) return found->second;
  const uint32_t caller = define(frames.subspan(1));
  if (caller == 0 && frames.size() > 1) return 0;
  const SourceLine line = source_.describe(frames.front());
  buffer_.start(caller, line.line, line.file, line.function);
  if (!journal_.define(journal::Kind::kFrame, buffer_.bytes())) return 0;
  return ids_[hash] = ++last_id_;
}

}  // namespace torchrepro::recorder
