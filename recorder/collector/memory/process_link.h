#pragma once

#include <chrono>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "pytorch/device/ipc.h"
#include "recorder/journal/collector_protocol.h"

namespace torchrepro::collector {

// What a process says about its devices.
struct DeviceStatus {
  bool is_idle = false;  // Every stream has finished its work.
  std::string error;     // The error of a dead device. Empty while the devices are alive.
  // The journal's ids of the storages that were alive at the fault, or else are alive now.
  std::set<uint64_t> living_storages;
  std::string gpu_variables;  // Lines of "name=value", for protocol::kGpuVariables.

  [[nodiscard]] bool is_dead() const { return !error.empty(); }
};

// Makes this process and its children number the GPUs as the job does.
void take_gpu_variables(const DeviceStatus& status);

// What another process needs in order to read a process's GPU memory.
struct SharedBlocks {
  std::vector<device::ipc::Block> blocks;
  std::vector<Descriptor> chunks;  // One for each block. Only a block without a handle uses it.
  uint64_t last_storage = 0;       // See DeviceBlocks::Listing.
  std::string error;
};

// Sends requests to a process that serves them: see recorder/journal/collector_protocol.h. The
// process keeps serving, and so cannot end, until the link is released or destroyed. Once the
// process has stopped responding, every request fails at once.
class ProcessLink {
 public:
  // The caller keeps the socket open.
  explicit ProcessLink(int socket) : socket_(socket) {}
  ProcessLink(const ProcessLink&) = delete;
  ProcessLink& operator=(const ProcessLink&) = delete;
  ~ProcessLink() { release(); }

  [[nodiscard]] bool is_open() const { return is_open_; }

  // Tells the process that the collector needs nothing more from it.
  void release();

  // Closes the connection, so that the process waits for the collector neither now nor later.
  void hang_up();

  // A process stops waiting after some minutes without a request. Call this function often during
  // long work that does not use the link. It sends a request only now and then.
  void keep_waiting();

  // Acts as a MemorySource: see recorder/collector/reads_after_failure.h.
  bool read_tensor(const journal::Version& version, const journal::StridedBytes& bytes,
                   int64_t skip, std::span<std::byte> into);

  // Has the process's Python code answer a request of the kind kSamples or kTrainingState. Returns
  // what the code has written, which may be empty or cut short.
  std::optional<std::string> ask_python(protocol::Request::Kind kind, const Descriptor& request,
                                        std::chrono::milliseconds shorter_limit = {});

  std::optional<DeviceStatus> device_status();
  std::optional<SharedBlocks> shared_blocks();

  void free_cached_blocks();

  // Returns a second socket on which the process serves requests, or a closed descriptor.
  Descriptor open_second_socket();

  // Gives the process the file of a protocol::TransferBuffer.
  void share_buffer(const Descriptor& file);
  // Asks for a copy into the buffer, without waiting. `gpu` is -1 for host memory.
  void start_copy(int gpu, uint64_t address, int64_t size, int64_t offset_in_buffer);
  // Waits for the oldest unfinished copy. Returns why the copy has failed, or an empty text.
  std::string finish_copy();

 private:
  bool send(const protocol::Request& request);
  bool stays_open(bool has_succeeded) { return is_open_ = is_open_ && has_succeeded; }

  int socket_;
  bool is_open_ = true;
  std::chrono::steady_clock::time_point last_request_ = std::chrono::steady_clock::now();
};

}  // namespace torchrepro::collector
