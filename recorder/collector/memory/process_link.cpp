#include "recorder/collector/memory/process_link.h"

#include <sys/socket.h>

#include <cstdlib>
#include <sstream>

namespace torchrepro::collector {

using protocol::Request;

void take_gpu_variables(const DeviceStatus& status) {
  for (const char* name : protocol::kGpuVariables) ::unsetenv(name);
  std::istringstream lines(status.gpu_variables);
  for (std::string name, value; std::getline(lines, name, '=') && std::getline(lines, value);)
    ::setenv(name.c_str(), value.c_str(), /*replace=*/1);
}

bool ProcessLink::send(const Request& request) {
  last_request_ = std::chrono::steady_clock::now();
  return is_open_ && stays_open(protocol::send_value(socket_, request));
}

void ProcessLink::release() {
  if (socket_ < 0) return;
  // After a timeout, a late response would be taken for the response to another request.
  if (!send({Request::Kind::kDone})) hang_up();
  socket_ = -1;
  is_open_ = false;
}

void ProcessLink::hang_up() {
  ::shutdown(socket_, SHUT_RDWR);
  socket_ = -1;
  is_open_ = false;
}

void ProcessLink::keep_waiting() {
  if (std::chrono::steady_clock::now() - last_request_ > std::chrono::seconds(10))
    send({Request::Kind::kKeepWaiting});
}

bool ProcessLink::read_tensor(const journal::Version& version, const journal::StridedBytes& bytes,
                              int64_t skip, std::span<std::byte> into) {
  bool found = false;
  return send({Request::Kind::kTensor, version, bytes, skip, std::ssize(into)}) &&
         stays_open(protocol::receive_value(socket_, found)) && found &&
         stays_open(protocol::receive_bytes(socket_, into));
}

std::optional<std::string> ProcessLink::ask_python(Request::Kind kind, const Descriptor& request,
                                                   std::chrono::milliseconds shorter_limit) {
  const Descriptor response = memory_file("torchrepro-response");
  bool done = false;
  if (!send({.kind = kind, .size = shorter_limit.count()}) ||
      !stays_open(protocol::send(socket_, protocol::Message::kFile, request.get()) &&
                  protocol::send(socket_, protocol::Message::kFile, response.get()) &&
                  protocol::receive_value(socket_, done))) {
    return std::nullopt;
  }
  return read_whole(response.get());
}

std::optional<DeviceStatus> ProcessLink::device_status() {
  DeviceStatus status;
  std::vector<uint64_t> living;
  if (!send({Request::Kind::kDevices}) ||
      !stays_open(protocol::receive_value(socket_, status.is_idle) &&
                  protocol::receive_list(socket_, status.error) &&
                  protocol::receive_list(socket_, living) &&
                  protocol::receive_list(socket_, status.gpu_variables))) {
    return std::nullopt;
  }
  status.living_storages = {living.begin(), living.end()};
  return status;
}

std::optional<SharedBlocks> ProcessLink::shared_blocks() {
  SharedBlocks shared;
  if (!send({Request::Kind::kBlocks}) ||
      !stays_open(protocol::receive_list(socket_, shared.blocks))) {
    return std::nullopt;
  }
  for (const auto& block : shared.blocks) {
    auto message = protocol::Message::kFile;
    Descriptor& chunk = shared.chunks.emplace_back();
    if (!block.has_handle && !stays_open(protocol::receive(socket_, message, chunk)))
      return std::nullopt;
  }
  if (!stays_open(protocol::receive_value(socket_, shared.last_storage) &&
                  protocol::receive_list(socket_, shared.error))) {
    return std::nullopt;
  }
  return shared;
}

void ProcessLink::free_cached_blocks() {
  bool done = false;
  if (send({Request::Kind::kFreeCache})) stays_open(protocol::receive_value(socket_, done));
}

Descriptor ProcessLink::open_second_socket() {
  auto [process_end, own_end] = protocol::socket_pair();
  const bool is_sent =
      send({Request::Kind::kSecondLink}) &&
      stays_open(protocol::send(socket_, protocol::Message::kFile, process_end.get()));
  return is_sent ? std::move(own_end) : Descriptor();
}

void ProcessLink::share_buffer(const Descriptor& file) {
  if (send({Request::Kind::kBuffer}))
    stays_open(protocol::send(socket_, protocol::Message::kFile, file.get()));
}

void ProcessLink::start_copy(int gpu, uint64_t address, int64_t size, int64_t offset_in_buffer) {
  send({.kind = Request::Kind::kCopy,
        .skip = offset_in_buffer,
        .size = size,
        .address = address,
        .gpu = gpu});
}

std::string ProcessLink::finish_copy() {
  std::string error;
  return is_open_ && stays_open(protocol::receive_list(socket_, error))
             ? error
             : "the process has ended, or does not respond";
}

}  // namespace torchrepro::collector
