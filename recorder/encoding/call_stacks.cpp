#include "recorder/encoding/call_stacks.h"

#include <xxhash.h>

#include <numeric>

#include "base/python_source.h"

namespace torchrepro::recorder {
namespace {

// The most entries that `ids_` and `seen_` may hold, beyond two for each defined frame. A table
// that grows larger is cleared, and its stacks are looked up or described again.
constexpr size_t kMostIdentities = 1 << 16;

// Once frames take this many bytes, only kMostVariants more whole stacks may share the same op
// frame and user line.
constexpr int64_t kMostBytesForAnyStack = 16 << 20;
constexpr int kMostVariants = 16;

uint64_t hash_of(std::span<const RawFrame> frames) {
  return XXH3_64bits(frames.data(), frames.size_bytes());
}

// Returns whether the file is one of torch's general helpers. A line there, such as the one behind
// `1 - tensor`, says nothing about the purpose of the op.
bool is_general(const std::string& file) {
  return file.find("/torch/") != std::string::npos && file.find("/torch/nn/") == std::string::npos;
}

}  // namespace

uint32_t CallStacks::find(uint64_t hash, HeldLock& lock) {
  if (hash == 0) return 0;
  if (const auto found = places_in_seen_.find(hash); found != places_in_seen_.end()) [[likely]]
    return seen_[last_seen_ = found->second].frame;
  const auto frames = std::span(frames_).first(source_.walk(frames_.data(), frames_.size()));
  const auto known = ids_.find(hash_of(frames));
  const uint32_t frame = known != ids_.end() ? known->second : define(frames_to_keep(frames), lock);
  if (frame == 0) return 0;
  if (seen_.size() > kMostIdentities + 2 * defined_.size()) {
    seen_.resize(1);
    places_in_seen_.clear();
  }
  places_in_seen_[hash] = last_seen_ = seen_.size();
  seen_.push_back({hash, frame});
  return frame;
}

CallStacks::Current CallStacks::unwound(const std::vector<SourceLine>& lines) {
  return {define(0, lines),
          source_.identify != nullptr ? source_.identify(0).handled_exception : 0};
}

std::string CallStacks::user_place_of(uint32_t frame) const {
  for (; frame != 0; frame = places_[frame].caller) {
    const Place& place = places_[frame];
    if (!is_installed(*place.file, "")) return *place.file + ":" + std::to_string(place.line);
  }
  return "";
}

CallStacks::Stack CallStacks::frames_to_keep(std::span<const RawFrame> frames) {
  if (bytes_ > std::min(share() / 4, kMostBytesForAnyStack)) {
    Stack cut{{frames[0]}, {0}};
    if (const size_t own = source_.own_code_depth(frames.size()); own > 0)
      cut = {{frames[0], frames[own]}, {0, own}};
    if (bytes_ > share() / 4 * 3) return cut;
    if (variants_.size() > kMostIdentities) variants_.clear();
    int& variants = variants_[hash_of(cut.frames)];
    if (variants == kMostVariants) return cut;
    ++variants;
  }
  Stack whole{{frames.begin(), frames.end()}, std::vector<size_t>(frames.size())};
  std::iota(whole.depths.begin(), whole.depths.end(), 0);
  return whole;
}

uint32_t CallStacks::define(const Stack& stack, HeldLock& lock) {
  const auto& frames = stack.frames;
  const auto hash_at = [&](size_t depth) { return hash_of(std::span(frames).subspan(depth)); };
  if (ids_.size() > kMostIdentities + 2 * defined_.size()) ids_.clear();
  size_t unknown = 0;
  while (unknown < frames.size() && ids_.count(hash_at(unknown)) == 0) ++unknown;
  uint32_t caller = unknown < frames.size() ? ids_[hash_at(unknown)] : 0;
  if (unknown == 0) return caller;
  if (bytes_ > share()) return 0;
  std::vector<std::vector<SourceLine>> lines(unknown);
  lock.unlock();
  for (size_t at = 0; at < unknown; ++at) lines[at] = source_.describe(stack.depths[at]);
  lock.lock();

  for (size_t depth = unknown; depth-- > 0;) {
    caller = define(caller, lines[depth]);
    if (caller == 0) return 0;
    ids_[hash_at(depth)] = caller;
  }
  return caller;
}

uint32_t CallStacks::define(uint32_t caller, const std::vector<SourceLine>& lines) {
  for (const auto& [file, function, line, text, module] : lines) {
    buffer_.start(caller, line, file, function, text, module);
    // A module that is rebuilt in each step has a new identity but the same description.
    const uint64_t description = XXH3_64bits(buffer_.bytes().data(), buffer_.bytes().size());
    if (defined_.count(description) == 0) {
      if (!journal_.define(journal::Kind::kFrame, buffer_.bytes())) return 0;
      bytes_ += std::ssize(buffer_.bytes());
      defined_[description] = ++last_id_;
      lines_.push_back(is_general(file) ? lines_[caller]
                                        : XXH3_64bits_withSeed(file.data(), file.size(), line));
      places_.push_back({&*files_.insert(file).first, line, caller});
    }
    caller = defined_[description];
  }
  return caller;
}

}  // namespace torchrepro::recorder
