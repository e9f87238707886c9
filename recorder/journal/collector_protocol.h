#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "base/file.h"
#include "recorder/journal/journal_layout.h"

// The protocol between a recorded process and the collector, over a Unix stream socket that only
// their user may use.
//
// The process sends kJournal with the memfd attached, or kNotRecording and a text. It sends
// kDeviceFault when it finds a device dead and kCaptureRequest when it has raised a
// journal::CaptureRequest, and waits for no answer. After an uncaught exception it sends kFailed,
// and answers each Request with one byte, 1 if the bytes follow, until a request for no bytes. A
// request of size kSampleRequest is followed by two messages kFile, with a question about the
// samples and a file for the answer. The process sends one byte when it has written that.
//
// Under `torchrepro scan` a process sends kScanning, and gets a kFile with the question. It then
// sends the lines that cli/scanned_job.h lists.
namespace torchrepro::protocol {

// The environment that `torchrepro record` gives to the job.
constexpr const char* kSocketVariable = "TORCHREPRO_SOCKET";
constexpr const char* kMemoryVariable = "TORCHREPRO_MEMORY";
constexpr const char* kFullVariable = "TORCHREPRO_FULL";
constexpr const char* kNanVariable = "TORCHREPRO_NAN";
constexpr const char* kAtStepVariable = "TORCHREPRO_AT_STEP";
constexpr const char* kEagerVariable = "TORCHREPRO_EAGER";
constexpr const char* kScanVariable = "TORCHREPRO_SCAN";  // Says which loader, as JSON.

enum class Message : char {
  kJournal = 'J',
  kNotRecording = 'X',
  kDeviceFault = 'D',
  kCaptureRequest = 'A',
  kFailed = 'F',
  kScanning = 'S',
  kFile = 'Q',
};

struct Request {
  static constexpr int64_t kSampleRequest = -1;

  journal::Version version;
  journal::StridedBytes region;
  int64_t skip;
  int64_t size;
};

// A name for a new socket.
std::string random_name();

// Both throw std::system_error.
Descriptor listen(const std::string& name);
Descriptor connect(const std::string& name);

struct Peer {
  Descriptor socket;
  int pid;
};

// Nothing if no one is waiting, or if it is another user.
std::optional<Peer> accept(int listener);

// These return false if the other end has gone or has stopped answering.
bool send(int socket, Message message, int attached = -1);
bool receive(int socket, Message& message, Descriptor& attached);
bool send_bytes(int socket, std::span<const std::byte> bytes);
bool receive_bytes(int socket, std::span<std::byte> bytes);

// The text that follows kNotRecording.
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
