#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "recorder/journal/journal_layout.h"

// The protocol between a recorded process and the collector. It runs over a Unix stream socket, and
// both ends must belong to the same user.
//
// The process first sends kJournal with the journal's memfd attached, or kNotRecording followed by
// the reason. It sends kDeviceFault when it finds a dead device, and kCaptureRequest when it has
// raised a journal::CaptureRequest. Neither message gets a response.
//
// After an uncaught exception or an abort the process sends kFailed, and serves Requests until the
// collector sends kDone. A process that may be about to exit does the same after kEnding, but its
// recording goes on. So does a process that sends kPaused, after a value that is not finite. With
// kService the process attaches a second socket, on which a thread serves Requests at any time.
//
// Under `torchrepro scan` a process sends kScanning, and receives a kFile with the scan's request.
// The process then sends the lines that cli/scanned_job.h lists.
namespace torchrepro::protocol {

// The environment variables that `torchrepro record` and `torchrepro scan` set for the job.
constexpr const char* kSocketVariable = "TORCHREPRO_SOCKET";
constexpr const char* kMemoryVariable = "TORCHREPRO_MEMORY";
constexpr const char* kFullVariable = "TORCHREPRO_FULL";
constexpr const char* kNanVariable = "TORCHREPRO_NAN";
constexpr const char* kAtStepVariable = "TORCHREPRO_AT_STEP";
constexpr const char* kEagerVariable = "TORCHREPRO_EAGER";
constexpr const char* kScanVariable = "TORCHREPRO_SCAN";  // The loader to scan, as JSON.

enum class Message : char {
  kJournal = 'J',
  kNotRecording = 'X',
  kDeviceFault = 'D',
  kCaptureRequest = 'A',
  kFailed = 'F',
  kEnding = 'E',
  kPaused = 'P',
  kService = 'T',
  kScanning = 'S',
  kFile = 'Q',
};

struct Request {
  // Each comment gives what else the collector sends, and then the process's response.
  enum class Kind : uint8_t {
    kDone,         // No response.
    kKeepWaiting,  // No response. It keeps the process's wait from timing out.
    // Asks for `size` bytes of `strided` in the storage at `version`, starting `skip` bytes in. The
    // response is one byte, which is 1 if the bytes follow.
    kTensor,
    // These two are followed by two kFile messages: a file with the details of the request, and a
    // file for the response. The process sends one byte when it has written the response.
    // For kSamples, a `size` other than 0 is a shorter time limit in milliseconds.
    kSamples,
    kTrainingState,
    // The response is a byte that is 1 if all streams are idle, the error of a dead device as a
    // text, and a list of the ids of the storages that were alive at the fault, or else are alive
    // now. The values of kGpuVariables follow, as lines of "name=value".
    kDevices,
    // The response is a list of ipc::Block, a kFile for each block without a handle, and the other
    // two fields of DeviceBlocks::Listing.
    kBlocks,
    kFreeCache,  // Has the allocator give its unused blocks back. The response is one byte.
    kBuffer,     // Followed by a kFile with a TransferBuffer. No response.
    // Asks for a copy of `size` bytes at `address` into the TransferBuffer, `skip` bytes in. The
    // response is a text, which is empty if the copy has succeeded.
    kCopy,
    // Followed by a kFile with a socket, on which a new thread serves requests until kDone.
    kSecondLink,
  };

  Kind kind = Kind::kDone;
  journal::Version version{};
  journal::StridedBytes strided;
  int64_t skip = 0;
  int64_t size = 0;
  uint64_t address = 0;
  int gpu = -1;  // The GPU that `address` lies on, or -1 for the host.
};

// The environment variables that decide how a process numbers the GPUs.
constexpr const char* kGpuVariables[] = {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"};

// Returns an unpredictable name for a new socket.
std::string random_name();

// Open the collector's end and the process's end of the named socket. Both throw std::system_error.
Descriptor listen(const std::string& name);
Descriptor connect(const std::string& name);

// Returns two connected sockets, with the timeouts of a process's end and of the collector's end.
std::pair<Descriptor, Descriptor> socket_pair();

struct Peer {
  Descriptor socket;
  int pid;
};

// Accepts a waiting connection of this user, if there is one. Other users' connections are closed.
std::optional<Peer> accept(int listener);

// These functions return false if the other end has closed the socket or has timed out.
bool send(int socket, Message message, int attached = -1);
bool receive(int socket, Message& message, Descriptor& attached);
bool send_bytes(int socket, std::span<const std::byte> bytes);
bool receive_bytes(int socket, std::span<std::byte> bytes);

// Reads the text that follows kNotRecording.
std::string read_not_recorded_reason(int socket);

template <typename Value>
bool send_value(int socket, const Value& value) {
  return send_bytes(socket, std::as_bytes(std::span(&value, 1)));
}

template <typename Value>
bool receive_value(int socket, Value& value) {
  return receive_bytes(socket, std::as_writable_bytes(std::span(&value, 1)));
}

// A list or a text is sent as a count followed by the items.
template <typename List>
bool send_list(int socket, const List& list) {
  return send_value(socket, static_cast<uint32_t>(list.size())) &&
         send_bytes(socket, std::as_bytes(std::span(list)));
}

template <typename List>
bool receive_list(int socket, List& list) {
  constexpr uint32_t kMostItems = 1 << 24;
  uint32_t count = 0;
  if (!receive_value(socket, count) || count > kMostItems) return false;
  list.resize(count);
  return receive_bytes(socket, std::as_writable_bytes(std::span(list)));
}

inline bool send_text(int socket, std::string_view text) { return send_list(socket, text); }

}  // namespace torchrepro::protocol
