#include "recorder/device_queue.h"

#include <algorithm>
#include <cstring>

#include "device/device.h"
#include "recorder/warning.h"

namespace torchrepro::recorder {

template <typename Launch>
bool DeviceQueue::attempt(int launches, const Launch& launch) {
  try {
    launches_ += launches;
    launch();
  } catch (const c10::Error&) {
    refused_ = true;
  }
  return !refused_;
}

uint32_t DeviceQueue::number_of(c10::Device device) {
  const auto stream = device::current_stream(device);
  const auto index = std::ranges::find(streams_, stream, &Stream::stream) - streams_.begin();
  if (index == std::ssize(streams_)) streams_.push_back({stream});
  streams_[index].used = true;
  return index + 1;
}

void DeviceQueue::note_op(c10::Device device) {
  ++job_ops_;
  try {
    number_of(device);
  } catch (const c10::Error&) {
    return;  // There is no such device, and the op is about to say so.
  }
}

uint32_t DeviceQueue::usable_stream(c10::Device device) {
  if (refused_) return 0;
  const uint32_t number = number_of(device);
  return device::is_capturing(streams_[number - 1].stream) ? 0 : number;
}

std::span<std::byte> DeviceQueue::reserve_pinned(uint32_t stream, journal::Kind kind, size_t least,
                                                 size_t most, Need need) {
  const auto space = journal_.reserve(kind, least, most, need);
  if (space.empty() || journal_.is_pinned()) return space;
  const auto device = streams_[stream - 1].stream.device();
  if (can_pin_ && device::pin(journal_.open_segment(), device)) {
    journal_.set_pinned();
    return space;
  }
  // A copy into memory that is not pinned would wait for the device.
  if (can_pin_ && device::probe(device, {}).error.empty()) {
    warn_once("cannot pin host memory, so values on the device will not be saved");
  }
  can_pin_ = false;
  return {};
}

bool DeviceQueue::copy(uint32_t stream, const std::byte* from, int64_t size, Need need) {
  auto& state = streams_[stream - 1];
  while (size > 0) {
    // Each piece costs a launch, so none is made from a sliver at the end of a segment.
    const size_t least = std::min<size_t>(size, journal_.largest_record() / 4);
    const auto space = reserve_pinned(stream, journal::Kind::kPiece, least, size, need);
    if (space.empty() ||
        !attempt(1, [&] { device::start_copy_to_host(space, from, state.stream.device()); })) {
      return false;
    }
    journal_.commit();
    ++state.unmarked;
    from += space.size();
    size -= std::ssize(space);
  }
  return true;
}

bool DeviceQueue::copy_extremes(uint32_t stream, const at::Tensor& tensor) {
  const auto space = reserve_pinned(stream, journal::Kind::kPiece, 32, 32, Need::kNormal);
  if (space.empty() || !attempt(4, [&] { scratch_.start_extremes(space.first<32>(), tensor); })) {
    return false;
  }
  journal_.commit();
  ++streams_[stream - 1].unmarked;
  return true;
}

const int64_t* DeviceQueue::mark(uint32_t stream) {
  auto& state = streams_[stream - 1];
  if (refused_ || device::is_capturing(state.stream)) return nullptr;
  constexpr size_t kSize = sizeof(journal::Mark);
  const auto space = reserve_pinned(stream, journal::Kind::kMark, kSize, kSize, Need::kEssential);
  if (space.empty()) return nullptr;
  auto* record = new (space.data()) journal::Mark{0, stream};
  journal_
      .commit();  // First, so that a mark which cannot be queued stands as one that never landed.
  if (!attempt(1, [&] { scratch_.start_mark(&record->word, state.stream); })) return nullptr;
  state.unmarked = 0;
  return &record->word;
}

void DeviceQueue::mark_copies(int least) {
  for (uint32_t stream = 1; stream <= streams_.size(); ++stream) {
    if (streams_[stream - 1].unmarked >= least) mark(stream);
  }
}

std::optional<std::vector<const int64_t*>> DeviceQueue::seal() {
  refused_ = false;
  std::vector<const int64_t*> words;
  for (uint32_t stream = 1; stream <= streams_.size(); ++stream) {
    if (!streams_[stream - 1].used) continue;
    const int64_t* word = mark(stream);
    if (word != nullptr) {
      words.push_back(word);
    } else if (can_pin_ || streams_[stream - 1].unmarked > 0) {
      return std::nullopt;
    }
  }
  for (auto& state : streams_) state.used = false;
  return words;
}

std::vector<c10::Device> DeviceQueue::devices() const {
  std::vector<c10::Device> devices;
  for (const auto& state : streams_) {
    if (std::ranges::find(devices, state.stream.device()) == devices.end()) {
      devices.push_back(state.stream.device());
    }
  }
  return devices;
}

}  // namespace torchrepro::recorder
