#include "recorder/journal/device_queue.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/assertion.h"
#include "pytorch/device/device.h"
#include "pytorch/device/extremes.h"
#include "pytorch/device/marks.h"
#include "recorder/journal/warning.h"

namespace torchrepro::recorder {

template <typename Launch>
bool DeviceQueue::attempt(int launches, const Launch& launch) {
  try {
    launches_ += launches;
    launch();
  } catch (const c10::Error&) {
    launch_failed_ = true;
  }
  return !launch_failed_;
}

DeviceQueue::Stream& DeviceQueue::state_of(uint32_t stream) {
  assert_that(stream >= 1 && stream <= streams_.size(), "the queue has numbered the stream");
  return streams_[stream - 1];
}

uint32_t DeviceQueue::number_of(c10::Stream stream) {
  const auto index = std::ranges::find(streams_, stream, &Stream::stream) - streams_.begin();
  if (index == std::ssize(streams_)) {
    streams_.push_back({.stream = stream, .is_external = device::is_external(stream)});
    has_external_streams_ |= streams_.back().is_external;
    attempt(0, [&] { scratch_.reserve(stream.device()); });
  }
  streams_[index].used = streams_[index].is_alive = true;
  return index + 1;
}

DeviceQueue::Destination DeviceQueue::note_op(c10::Device device) {
  try {
    const auto stream = device::current_stream(device);
    // A CUDA graph cannot be captured on the default stream, so most jobs skip the query.
    if (stream.id() != 0 && device::is_capturing(stream)) return {.in_cuda_graph = true};
    ++job_ops_;
    const uint32_t number = number_of(stream);
    streams_[number - 1].is_idle = false;
    return {number};
  } catch (const c10::Error&) {
    return {};  // There is no such device. The op itself will raise the error.
  }
}

uint32_t DeviceQueue::stream_of(c10::Device device) {
  return number_of(device::current_stream(device));
}

uint32_t DeviceQueue::usable_stream(c10::Device device) {
  if (launch_failed_ || is_abandoned(device)) return 0;
  const auto stream = device::current_stream(device);
  return device::is_capturing(stream) ? 0 : number_of(stream);
}

std::span<std::byte> DeviceQueue::reserve_pinned(uint32_t stream, journal::Kind kind, size_t least,
                                                 size_t most, Need need) {
  const auto space = journal_.reserve(kind, least, most, need);
  if (space.empty() || journal_.is_pinned()) return space;
  const auto device = state_of(stream).stream.device();
  if (can_pin_ && device::pin(journal_.open_segment(), device)) {
    journal_.set_pinned();
    return space;
  }
  // A copy into memory that is not pinned would wait for the device.
  if (can_pin_ && device::check_health(device, {}).error.empty()) {
    warn_once("cannot pin host memory, so values on the device will not be saved");
  }
  can_pin_ = false;
  return {};
}

std::span<std::byte> DeviceQueue::reserve_piece(uint32_t stream, size_t least, size_t most,
                                                Need need) {
  const auto space = reserve_pinned(stream, journal::Kind::kPiece, least, most, need);
  if (space.size() > journal::kMostPrefilled) {
    ++state_of(stream).unfenced_copies;
  } else {
    // The fill may use whole words, because a record is padded to whole words.
    std::fill_n(reinterpret_cast<int64_t*>(space.data()), journal::padded(space.size()) / 8,
                journal::kFence);
  }
  return space;
}

int64_t DeviceQueue::launches_for(int64_t size) const {
  return 1 + size / static_cast<int64_t>(journal_.largest_record() + 1);
}

bool DeviceQueue::copy(uint32_t stream, device::DeviceBytes from, Need need) {
  const auto device = state_of(stream).stream.device();
  while (!from.empty()) {
    // Each piece costs a launch, so none is made from a small remainder at the end of a segment.
    const size_t least = std::min(from.size(), journal_.largest_record() / 4);
    const auto space = reserve_piece(stream, least, from.size(), need);
    if (space.empty() ||
        !attempt(1, [&] { device::start_copy_to_host(space, from.data(), device); })) {
      return false;
    }
    journal_.commit();
    from = from.subspan(space.size());
  }
  return true;
}

std::span<const std::byte> DeviceQueue::copy_small(uint32_t stream, device::DeviceBytes from) {
  assert_that(from.size() <= journal::kMostPrefilled, "a small copy needs no fence");
  const auto device = state_of(stream).stream.device();
  const auto space = reserve_piece(stream, from.size(), from.size(), Need::kNormal);
  if (space.empty() ||
      !attempt(1, [&] { device::start_copy_to_host(space, from.data(), device); })) {
    return {};
  }
  journal_.commit();
  return space;
}

bool DeviceQueue::copy_batched(uint32_t stream, std::span<const device::DeviceBytes> parts,
                               Need need) {
  size_t size = 0;
  for (const auto part : parts) size += part.size();
  const std::byte* joined = nullptr;
  return attempt(1,
                 [&] { joined = scratch_.start_batched_copy(parts, state_of(stream).stream); }) &&
         copy(stream, {joined, size}, need);
}

std::span<const std::byte> DeviceQueue::copy_small_batched(
    uint32_t stream, std::span<const device::DeviceBytes> parts) {
  size_t size = 0;
  for (const auto part : parts) size += part.size();
  const std::byte* joined = nullptr;
  const auto join = [&] { joined = scratch_.start_batched_copy(parts, state_of(stream).stream); };
  // The record keeps the piece from being taken for a part of the record before.
  const uint64_t no_op = 0;
  if (size == 0 || !can_batch(stream) ||
      !journal_.append(journal::Kind::kLossReading, std::as_bytes(std::span(&no_op, 1))) ||
      !attempt(1, join)) {
    return {};
  }
  return copy_small(stream, {joined, size});
}

void DeviceQueue::note_idle(c10::Stream idle) {
  const journal::Fence fence{journal::kFence, number_of(idle)};
  if (!journal_.append(journal::Kind::kFence, std::as_bytes(std::span(&fence, 1)))) return;
  state_of(fence.stream).is_idle = true;
  state_of(fence.stream).unfenced_copies = 0;
}

bool DeviceQueue::copy_extremes(uint32_t stream, const device::ExtremesSearch& search) {
  constexpr size_t kSize = device::ExtremesSearch::kResultSize;
  const auto space = reserve_piece(stream, kSize, kSize, Need::kNormal);
  const auto start = [&] { scratch_.start_extremes(space, search, state_of(stream).stream); };
  if (space.empty() || !attempt(search.launches() + 1, start)) return false;
  journal_.commit();
  return true;
}

bool DeviceQueue::can_queue_on(const Stream& state) const {
  return !launch_failed_ && state.is_alive && !is_abandoned(state.stream.device()) &&
         !device::is_capturing(state.stream);
}

uint32_t DeviceQueue::markable_stream(c10::Device device) {
  const auto is_on_device = [&](const Stream& one) { return one.stream.device() == device; };
  if (!device.has_index() && !streams_.empty() && streams_[0].stream.device_type() == device.type())
    device = device::current_stream(device).device();
  if (std::ranges::none_of(streams_, is_on_device)) return 0;
  const auto found = std::ranges::find(streams_, device::current_stream(device), &Stream::stream);
  return found != streams_.end() && !found->is_external ? found - streams_.begin() + 1 : 0;
}

bool DeviceQueue::mark(uint32_t stream, journal::Fence::Edge edge, uint64_t subject) {
  if (stream == 0) return false;
  auto& state = state_of(stream);
  if (state.stream.device_type() != c10::kCUDA || !can_queue_on(state)) return false;
  constexpr size_t kSize = sizeof(journal::Fence);
  const auto space = reserve_pinned(stream, journal::Kind::kFence, kSize, kSize, Need::kNormal);
  if (space.empty()) return false;
  // The stream writes 32 bits, so the word's upper half is filled in here.
  static_assert(std::endian::native == std::endian::little);
  auto* record =
      new (space.data()) journal::Fence{journal::kFence >> 32U << 32U, stream, edge, subject};
  const auto result = device::start_mark(reinterpret_cast<uint32_t*>(&record->word),
                                         static_cast<uint32_t>(journal::kFence), state.stream);
  if (result == device::MarkResult::kRefused) return false;
  journal_.commit();
  launch_failed_ = result == device::MarkResult::kDeviceIsDead;
  state.used = true;  // The window must not be freed before the device has written the mark.
  if (!can_mark_in_graphs_ && !launch_failed_) {
    can_mark_in_graphs_ = device::pin(
        std::as_writable_bytes(std::span(&journal_.header().graph_mark, 1)), state.stream.device());
  }
  return true;
}

// A call that fails may invalidate the job's graph capture, so only a driver that is known to have
// marks is asked.
bool DeviceQueue::mark_in_graph(c10::Stream stream, uint32_t value) {
  return can_mark_in_graphs_.value_or(false) &&
         device::start_mark(&journal_.header().graph_mark.word, value, stream) ==
             device::MarkResult::kQueued;
}

const int64_t* DeviceQueue::queue_fence(uint32_t stream) {
  auto& state = state_of(stream);
  if (!can_queue_on(state)) return nullptr;
  constexpr size_t kSize = sizeof(journal::Fence);
  const auto space = reserve_pinned(stream, journal::Kind::kFence, kSize, kSize, Need::kEssential);
  if (space.empty()) return nullptr;
  auto* record = new (space.data()) journal::Fence{0, stream};
  // The record is committed before the launch, so that a fence that cannot be queued reads as a
  // fence that never completed.
  journal_.commit();
  if (!attempt(1, [&] { scratch_.start_fence(&record->word, state.stream); })) return nullptr;
  state.unfenced_copies = 0;
  return &record->word;
}

void DeviceQueue::fence_external_streams(uint32_t stream_of_op) {
  // These fences are not charged to the launch budget, because they would use all of it.
  const int64_t launches = launches_;
  for (uint32_t stream = 1; stream <= streams_.size(); ++stream) {
    Stream& state = state_of(stream);
    if (!state.is_external || (!state.is_alive && stream != stream_of_op)) continue;
    state.used = state.is_alive = true;
    state.last_fence = queue_fence(stream);
    state.is_alive = false;
  }
  launches_ = launches;
}

void DeviceQueue::fence_copies(int least) {
  for (uint32_t stream = 1; stream <= streams_.size(); ++stream) {
    if (state_of(stream).unfenced_copies >= least) queue_fence(stream);
  }
}

void DeviceQueue::fence_current_streams() {
  for (const auto device : devices()) {
    const uint32_t stream = usable_stream(device);
    if (stream != 0 && !state_of(stream).is_idle) queue_fence(stream);
  }
}

std::optional<std::vector<const int64_t*>> DeviceQueue::fence_window_end() {
  launch_failed_ = false;
  std::vector<const int64_t*> words;
  for (uint32_t stream = 1; stream <= streams_.size(); ++stream) {
    const Stream& state = state_of(stream);
    if (!state.used || is_abandoned(state.stream.device())) continue;
    const int64_t* word = state.is_alive ? queue_fence(stream) : state.last_fence;
    if (word != nullptr) {
      words.push_back(word);
    } else if (state.is_alive && (can_pin_ || state.unfenced_copies > 0)) {
      return std::nullopt;
    }
  }
  for (auto& state : streams_) state.used = false;
  return words;
}

bool DeviceQueue::is_abandoned(c10::Device device) const {
  return std::ranges::count(dead_, device) > 0;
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

std::vector<c10::Stream> DeviceQueue::streams() const {
  std::vector<c10::Stream> streams;
  for (const auto& state : streams_) {
    if (!state.is_external) streams.push_back(state.stream);
  }
  return streams;
}

}  // namespace torchrepro::recorder
