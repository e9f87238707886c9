#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "base/file.h"
#include "recorder/journal/journal_layout.h"

// The protocol between a recorded process and the collector. It runs over a Unix stream socket, and
// both ends must belong to the same user.
//
// The process first sends kJournal with the journal's memfd attached, or kNotRecording followed by
// the reason. It sends kDeviceFault when it finds a dead device, and kCaptureRequest when it has
// raised a journal::CaptureRequest. Neither message gets a response.
//
// After an uncaught exception the process sends kFailed and serves Requests, until a Request has
// size 0. Each response is one byte, which is 1 if the requested bytes follow. A Request of size
// kSampleRequest is followed by two kFile messages: a file with a request about the samples, and a
// file for the response. The process sends one byte when it has written that response.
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
  kScanning = 'S',
  kFile = 'Q',
};

// Asks a failed process for `size` bytes of a tensor, starting `skip` bytes into the tensor's
// bytes.
struct Request {
  static constexpr int64_t kSampleRequest = -1;

  journal::Version version;
  journal::StridedBytes strided;
  int64_t skip;
  int64_t size;
};

// Returns an unpredictable name for a new socket.
std::string random_name();

// Open the collector's end and the process's end of the named socket. Both throw std::system_error.
Descriptor listen(const std::string& name);
Descriptor connect(const std::string& name);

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

}  // namespace torchrepro::protocol
