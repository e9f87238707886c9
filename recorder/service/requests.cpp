#include "recorder/service/requests.h"

#include <unistd.h>

#include <cstdlib>

#include "base/debug_log.h"
#include "pytorch/device/device.h"
#include "recorder/journal/transfer_buffer.h"
#include "recorder/service/interpreter_hooks.h"
#include "recorder/service/service_thread.h"

namespace torchrepro::recorder {
namespace {

using protocol::Request;

// A rank that waits for a failed rank never becomes idle, so this wait is short.
constexpr std::chrono::milliseconds kTimeToBecomeIdle(500);

// Each function returns false if the socket has failed. The descriptor is looked up again for each
// message, because the job's other threads still run and may close it.
class RequestServer {
 public:
  RequestServer(const GuardedDescriptor& socket, Recording& recording, bool devices_idle)
      : socket_(socket), recording_(recording), devices_idle_(devices_idle) {}

  bool serve(const Request& request) {
    switch (request.kind) {
      case Request::Kind::kDone:
      case Request::Kind::kKeepWaiting: return true;
      case Request::Kind::kTensor: return send_tensor(request);
      case Request::Kind::kSamples:
      case Request::Kind::kTrainingState: return respond_in_python(request);
      case Request::Kind::kDevices: return send_device_status();
      case Request::Kind::kBlocks: return send_blocks();
      case Request::Kind::kFreeCache: return free_cache();
      case Request::Kind::kSecondLink: return open_second_link();
      case Request::Kind::kBuffer: return take_buffer();
      case Request::Kind::kCopy: return protocol::send_text(socket_.get(), copy(request));
    }
    return false;
  }

 private:
  bool read_storage(const Request& request) {
    const auto storage = recording_.unchanged(request.version, devices_idle_);
    const auto& strided = request.strided;
    if (!storage || std::cmp_greater(strided.end(), storage.nbytes())) return false;
    const std::byte* data = address_of(*storage.unsafeGetStorageImpl());
    bytes_.resize(request.size);
    if (storage.device().is_cpu()) {
      copy_strided(strided, data, request.skip, bytes_);
    } else if (devices_idle_) {
      try {
        device::copy_to_host(bytes_, data + strided.begin + request.skip, storage.device());
      } catch (const c10::Error&) {
        return false;
      }
    } else {
      return false;
    }
    // Another thread may have written to the storage during the copy.
    return static_cast<bool>(recording_.unchanged(request.version, devices_idle_));
  }

  bool send_tensor(const Request& request) {
    const bool found = read_storage(request);
    return protocol::send_value(socket_.get(), found) &&
           (!found || protocol::send_bytes(socket_.get(), bytes_));
  }

  bool receive_file(Descriptor& file) {
    auto message = protocol::Message::kFile;
    return protocol::receive(socket_.get(), message, file);
  }

  bool respond_in_python(const Request& question) {
    Descriptor request;
    Descriptor response;
    if (!receive_file(request) || !receive_file(response)) return false;
    if (request && response) interpreter_hooks.respond(question, request.get(), response.get());
    return protocol::send_value(socket_.get(), true);
  }

  bool send_device_status() {
    bool is_idle = true;
    std::string error;
    for (const auto stream : recording_.streams()) {
      auto health = device::check_health(stream, is_idle ? kTimeToBecomeIdle : kNoWait);
      // Only an error that has killed the context is reported a second time.
      if (!health.error.empty()) health = device::check_health(stream, kTimeToBecomeIdle);
      is_idle &= health.idle;
      if (error.empty()) error = health.error;
    }
    std::string variables;
    for (const char* name : protocol::kGpuVariables) {
      if (const char* value = std::getenv(name)) variables += fmt::format("{}={}\n", name, value);
    }
    return protocol::send_value(socket_.get(), is_idle) &&
           protocol::send_text(socket_.get(), error) &&
           protocol::send_list(socket_.get(), recording_.storages_alive_at_fault(!error.empty())) &&
           protocol::send_text(socket_.get(), variables);
  }

  bool send_blocks() {
    auto [blocks, last_storage, error] = recording_.device_blocks();
    if (!protocol::send_list(socket_.get(), blocks)) return false;
    for (const auto& block : blocks) {
      if (block.has_handle) continue;
      Descriptor chunk;
      try {
        chunk = device::ipc::export_chunk(block);
      } catch (const device::ipc::DriverError& failure) {
        debug_log("a block of device memory cannot be shared: {}", failure.what());
        error = "the driver does not let another process read it";
      }
      if (!protocol::send(socket_.get(), protocol::Message::kFile, chunk.get())) return false;
    }
    return protocol::send_value(socket_.get(), last_storage) &&
           protocol::send_text(socket_.get(), error);
  }

  bool free_cache() {
    const auto streams = recording_.streams();
    if (!streams.empty()) device::free_cached_blocks(streams.front().device());
    return protocol::send_value(socket_.get(), true);
  }

  bool open_second_link() {
    Descriptor socket;
    if (!receive_file(socket)) return false;
    serve_on_new_thread(std::move(socket), recording_);
    return true;
  }

  bool take_buffer() {
    Descriptor file;
    if (!receive_file(file)) return false;
    buffer_file_ = std::move(file);
    buffer_.reset();
    return true;
  }

  // Returns why the copy has failed, or an empty text.
  std::string copy(const Request& request) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address comes from another process.
    const auto* from = reinterpret_cast<const void*>(request.address);
    if (request.gpu < 0) {
      // The kernel makes this copy, so an address that has become invalid cannot crash the job.
      const auto count = ::pwrite(buffer_file_.get(), from, request.size, request.skip);
      return count == request.size ? "" : "the process no longer has this memory";
    }
    try {
      if (!buffer_) buffer_.emplace(buffer_file_);
      device::copy_beside_job(buffer_->bytes().subspan(request.skip, request.size), from,
                              {c10::kCUDA, static_cast<c10::DeviceIndex>(request.gpu)});
      return "";
    } catch (const std::exception& error) {
      return device::message_of(error);
    }
  }

  static constexpr std::chrono::milliseconds kNoWait{0};

  const GuardedDescriptor& socket_;
  Recording& recording_;
  bool devices_idle_;
  Bytes bytes_;
  Descriptor buffer_file_;
  std::optional<protocol::TransferBuffer> buffer_;
};

}  // namespace

bool serve_requests(const GuardedDescriptor& socket, Recording& recording, bool devices_idle,
                    const std::function<void(bool)>& on_busy) {
  RequestServer server(socket, recording, devices_idle);
  for (Request request; protocol::receive_value(socket.get(), request);) {
    if (request.kind == Request::Kind::kDone) return true;
    on_busy(true);
    const bool is_served = server.serve(request);
    on_busy(false);
    if (!is_served) break;
  }
  return false;
}

}  // namespace torchrepro::recorder
