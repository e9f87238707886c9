#include "recorder/collector/memory/dead_gpu_reader.h"

#include <poll.h>
#include <unistd.h>

#include "base/debug_log.h"

namespace torchrepro::collector {
namespace {

namespace ipc = device::ipc;

// Copies from the job's blocks, in the child.
class BlockCopier {
 public:
  explicit BlockCopier(const SharedBlocks& shared) : shared_(shared) {
    for (size_t i = 0; i < shared.blocks.size(); ++i)
      by_end_[shared.blocks[i].address + shared.blocks[i].size] = i;
  }

  // Returns why the copy has failed, or an empty text.
  std::string copy(uint64_t address, std::span<std::byte> into) {
    try {
      while (!into.empty()) {
        const auto found = by_end_.upper_bound(address);
        if (found == by_end_.end() || !is_shared(found->second, address)) {
          return shared_.error.empty() ? "the driver does not let another process read it"
                                       : shared_.error;
        }
        const size_t size = std::min<size_t>(into.size(), found->first - address);
        if (!copy_from_block(found->second, address, into.first(size)))
          return std::string(DeadGpuReader::kNoRoom);
        address += size;
        into = into.subspan(size);
      }
      return "";
    } catch (const ipc::DriverError& error) {
      return error.what();
    }
  }

 private:
  [[nodiscard]] bool is_shared(size_t index, uint64_t address) const {
    const ipc::Block& block = shared_.blocks[index];
    return block.address <= address && (block.has_handle || shared_.chunks[index]);
  }

  // Tries the block's own GPU first. If that GPU has no room for a context, another GPU may be able
  // to map the block. Returns false if none can.
  bool copy_from_block(size_t index, uint64_t address, std::span<std::byte> into) {
    const ipc::Block& block = shared_.blocks[index];
    const int chunk = shared_.chunks[index].get();
    if (const auto known = readers_.find(block.gpu); known != readers_.end()) {
      known->second.read(block, chunk, address, into);
      return true;
    }
    const int count = ipc::Reader::gpu_count();
    for (int distance = 0; distance < count; ++distance) {
      const int gpu = (block.gpu + distance) % count;
      try {
        ipc::Reader reader(gpu);
        reader.read(block, chunk, address, into);
        readers_.emplace(block.gpu, std::move(reader));
        debug_log("the memory of GPU {} is read through GPU {}", block.gpu, gpu);
        return true;
      } catch (const ipc::DriverError& error) {
        if (distance == 0 && !error.is_gpu_occupied()) throw;
        debug_log("GPU {} cannot read the memory of GPU {}: {}", gpu, block.gpu, error.what());
      }
    }
    return false;
  }

  const SharedBlocks& shared_;
  std::map<uint64_t, size_t> by_end_;   // Maps the address of a block's end to the block's index.
  std::map<int, ipc::Reader> readers_;  // The key is the GPU of the blocks.
};

void serve_copies(int socket, const SharedBlocks& shared, std::span<std::byte> buffer) {
  BlockCopier copier(shared);
  pollfd next_request{socket, POLLIN, 0};  // The socket's own timeout is too short for this wait.
  for (protocol::Request request; TEMP_FAILURE_RETRY(::poll(&next_request, 1, -1)) > 0 &&
                                  protocol::receive_value(socket, request) &&
                                  request.kind == protocol::Request::Kind::kCopy;) {
    protocol::send_text(socket,
                        copier.copy(request.address, buffer.subspan(request.skip, request.size)));
  }
}

}  // namespace

DeadGpuReader::DeadGpuReader(const DeviceStatus& status, const SharedBlocks& shared,
                             const protocol::TransferBuffer& buffer)
    : DeadGpuReader(status, shared, buffer, protocol::socket_pair()) {}

// The collector takes the socket with the longer timeout, since a driver may be slow to start.
DeadGpuReader::DeadGpuReader(const DeviceStatus& status, const SharedBlocks& shared,
                             const protocol::TransferBuffer& buffer,
                             std::pair<Descriptor, Descriptor> sockets)
    : socket_(std::move(sockets.first)),
      child_(
          [&](int /*result_file*/) {
            take_gpu_variables(status);
            serve_copies(sockets.second.get(), shared, buffer.bytes());
          },
          /*quiet=*/true),
      link_(socket_.get()) {}

}  // namespace torchrepro::collector
