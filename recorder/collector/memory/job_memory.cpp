#include "recorder/collector/memory/job_memory.h"

#include <unistd.h>

#include <algorithm>
#include <deque>
#include <thread>

#include "base/debug_log.h"

namespace torchrepro::collector {
namespace {

using protocol::TransferBuffer;

constexpr int64_t kMostBytesKeptFromHost = 128 << 20;
constexpr std::chrono::seconds kMostTimeForProcessToEnd(30);

// The copies that have been started, the oldest first. The destructor waits for them, so that no
// response is left in a socket.
class CopiesInFlight {
 public:
  CopiesInFlight(const TransferBuffer& buffer, const JobMemory::Sink& sink)
      : buffer_(buffer), sink_(sink) {}
  CopiesInFlight(const CopiesInFlight&) = delete;
  CopiesInFlight& operator=(const CopiesInFlight&) = delete;
  ~CopiesInFlight() {
    for (const Copy& copy : copies_) copy.link->finish_copy();
  }

  void start(ProcessLink& link, const MemoryRange& piece) {
    if (std::ssize(copies_) == TransferBuffer::kSlots) finish_oldest();
    const int64_t offset = started_++ % TransferBuffer::kSlots * TransferBuffer::kSlotSize;
    link.start_copy(piece.gpu, piece.address, piece.size, offset);
    copies_.push_back({&link, buffer_.bytes().subspan(offset, piece.size)});
  }

  void finish_all() {
    while (!copies_.empty()) finish_oldest();
  }

 private:
  struct Copy {
    ProcessLink* link;
    std::span<const std::byte> bytes;
  };

  void finish_oldest() {
    const Copy copy = copies_.front();
    copies_.pop_front();
    if (const auto error = copy.link->finish_copy(); !error.empty()) throw UnreadableMemory(error);
    sink_(copy.bytes);
  }

  const TransferBuffer& buffer_;
  const JobMemory::Sink& sink_;
  std::deque<Copy> copies_;
  int64_t started_ = 0;
};

}  // namespace

const TransferBuffer& JobMemory::buffer() {
  if (buffer_) return *buffer_;
  try {
    const Descriptor file = memory_file("torchrepro-transfer");
    checked(::ftruncate(file.get(), TransferBuffer::kSize), "cannot make a buffer");
    link_.share_buffer(file);
    return buffer_.emplace(file);
  } catch (const std::system_error& error) {
    throw UnreadableMemory(error.what());
  }
}

const SharedBlocks& JobMemory::shared_blocks() {
  if (!shared_) shared_ = link_.shared_blocks();
  if (!shared_) throw UnreadableMemory("the process has ended, or does not respond");
  return *shared_;
}

bool JobMemory::has_handle_for(uint64_t storage) {
  return !devices_.is_dead() || storage <= shared_blocks().last_storage;
}

bool JobMemory::is_shared(const MemoryRange& range) {
  return std::ranges::any_of(shared_blocks().blocks, [&](const device::ipc::Block& block) {
    return block.address <= range.address && range.address < block.address + block.size;
  });
}

ProcessLink& JobMemory::link_for(const MemoryRange& range) {
  if (range.is_on_host() || !devices_.is_dead()) return link_;
  return (reader_ ? *reader_ : reader_.emplace(devices_, shared_blocks(), buffer())).link();
}

void JobMemory::read(std::span<const MemoryRange> ranges, const Sink& sink) {
  CopiesInFlight copies(buffer(), sink);
  for (const MemoryRange& range : ranges) {
    const auto kept = kept_from_host_.find(range.is_on_host() ? range.address : 0);
    const bool is_kept = kept != kept_from_host_.end() && std::ssize(kept->second) >= range.size;
    if (is_kept) copies.finish_all();
    for (int64_t done = 0; done < range.size; done += TransferBuffer::kSlotSize) {
      const int64_t size = std::min(range.size - done, TransferBuffer::kSlotSize);
      if (is_kept) {
        sink(std::span(kept->second).subspan(done, size));
      } else {
        copies.start(link_for(range), {range.gpu, range.address + done, size});
      }
      link_.keep_waiting();
    }
  }
  copies.finish_all();
  // A block that has a handle is freed when its process ends, so the process must have outlived the
  // reads. An empty copy shows that it has.
  if (reader_ && std::ranges::any_of(shared_blocks().blocks, &device::ipc::Block::has_handle)) {
    link_.start_copy(MemoryRange::kHost, /*address=*/0, /*size=*/0, /*offset_in_buffer=*/0);
    if (const auto error = link_.finish_copy(); !error.empty()) throw UnreadableMemory(error);
  }
}

Bytes JobMemory::read(const MemoryRange& range) {
  Bytes bytes;
  read({&range, 1}, [&](auto piece) { bytes.insert(bytes.end(), piece.begin(), piece.end()); });
  return bytes;
}

void JobMemory::prepare(std::span<const MemoryRange> ranges) {
  buffer();
  const auto on_gpu = std::ranges::find_if(
      ranges, [](const MemoryRange& range) { return !range.is_on_host() && range.size > 0; });
  if (!devices_.is_dead() || on_gpu == ranges.end()) return;
  const MemoryRange probe{on_gpu->gpu, on_gpu->address, 1};
  try {
    read(probe);
  } catch (const UnreadableMemory& error) {
    if (error.what() != DeadGpuReader::kNoRoom || !is_ending_ || !link_.is_open() ||
        std::ranges::any_of(shared_blocks().blocks, &device::ipc::Block::has_handle)) {
      throw;
    }
    outlive_process(ranges, probe);
  }
}

// The chunks of expandable segments stay alive while this process holds their descriptors. The end
// of the job's process frees its context, which makes room for the reader's context.
void JobMemory::outlive_process(std::span<const MemoryRange> ranges, const MemoryRange& probe) {
  int64_t room = kMostBytesKeptFromHost;
  for (const MemoryRange& range : ranges) {
    if (!range.is_on_host() || range.size == 0 || range.size > room) continue;
    room -= range.size;
    Bytes bytes = read(range);
    kept_from_host_[range.address] = std::move(bytes);
  }
  debug_log("the GPU has no room for a reader, so the process may end before its memory is read");
  link_.hang_up();
  for (const auto deadline = std::chrono::steady_clock::now() + kMostTimeForProcessToEnd;;) {
    try {
      read(probe);
      return;
    } catch (const UnreadableMemory& error) {
      if (error.what() != DeadGpuReader::kNoRoom || std::chrono::steady_clock::now() > deadline)
        throw;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

}  // namespace torchrepro::collector
