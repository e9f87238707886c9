#include "recorder/journal/collector_protocol.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <random>

namespace torchrepro::protocol {
namespace {

// How many seconds each end waits for the other. A process waits longer, because the collector may
// be busy with the captures of other processes.
constexpr time_t kProcessTimeout = 300;
constexpr time_t kCollectorTimeout = 20;

// Opens a socket and binds or connects it. The name is abstract, so no file is left behind.
template <typename Attach>
Descriptor open_socket(const std::string& name, int flags, Attach attach, const char* action) {
  Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
  checked(socket.get(), action);
  sockaddr_un address{AF_UNIX, {}};
  const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  checked(attach(socket.get(), reinterpret_cast<const sockaddr*>(&address),
                 offsetof(sockaddr_un, sun_path) + 1 + length),
          action);
  return socket;
}

// Returns the peer's process id, if the peer belongs to this user.
std::optional<int> trusted_peer(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer.uid == ::geteuid() ? std::optional(peer.pid) : std::nullopt;
}

void set_timeout(int socket, time_t seconds) {
  const timeval limit{seconds, 0};
  ::setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  ::setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

// The buffers of sendmsg or recvmsg for a one-byte message and one attached descriptor.
struct Envelope {
  explicit Envelope(Message& message) : content{&message, sizeof message} {
    header.msg_iov = &content;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  iovec content;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

std::string random_name() {
  std::random_device random;
  return fmt::format("torchrepro-{}-{:08x}{:08x}", ::getpid(), random(), random());
}

Descriptor listen(const std::string& name) {
  constexpr const char* kAction = "cannot open the collector's socket";
  auto socket = open_socket(name, SOCK_NONBLOCK, ::bind, kAction);
  checked(::listen(socket.get(), SOMAXCONN), kAction);
  return socket;
}

Descriptor connect(const std::string& name) {
  constexpr const char* kAction = "cannot reach `torchrepro record`";
  auto socket = open_socket(name, 0, ::connect, kAction);
  if (!trusted_peer(socket.get())) {
    errno = EPERM;
    checked(-1, kAction);
  }
  set_timeout(socket.get(), kProcessTimeout);
  return socket;
}

std::pair<Descriptor, Descriptor> socket_pair() {
  std::array<int, 2> ends{};
  checked(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()),
          "cannot make a socket");
  set_timeout(ends[0], kProcessTimeout);
  set_timeout(ends[1], kCollectorTimeout);
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::optional<Peer> accept(int listener) {
  while (Descriptor socket{::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)}) {
    if (const auto pid = trusted_peer(socket.get())) {
      set_timeout(socket.get(), kCollectorTimeout);
      return Peer{std::move(socket), *pid};
    }
  }
  return std::nullopt;
}

bool send(int socket, Message message, int attached) {
  if (attached < 0) return send_value(socket, message);
  Envelope envelope(message);
  cmsghdr* control = CMSG_FIRSTHDR(&envelope.header);
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  control->cmsg_len = CMSG_LEN(sizeof attached);
  std::memcpy(CMSG_DATA(control), &attached, sizeof attached);
  return TEMP_FAILURE_RETRY(::sendmsg(socket, &envelope.header, MSG_NOSIGNAL)) == 1;
}

bool receive(int socket, Message& message, Descriptor& attached) {
  Envelope envelope(message);
  if (TEMP_FAILURE_RETRY(::recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC)) != 1) return false;
  const cmsghdr* control = CMSG_FIRSTHDR(&envelope.header);
  if (control != nullptr && control->cmsg_type == SCM_RIGHTS) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(control), sizeof number);
    attached = Descriptor(number);
  }
  return true;
}

bool send_bytes(int socket, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const auto count = TEMP_FAILURE_RETRY(::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (count <= 0) return false;
    bytes = bytes.subspan(count);
  }
  return true;
}

bool receive_bytes(int socket, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const auto count = TEMP_FAILURE_RETRY(::recv(socket, bytes.data(), bytes.size(), 0));
    if (count <= 0) return false;
    bytes = bytes.subspan(count);
  }
  return true;
}

std::string read_not_recorded_reason(int socket) {
  std::string text(1024, '\0');
  text.resize(std::max<ssize_t>(::recv(socket, text.data(), text.size(), MSG_WAITALL), 0));
  return text;
}

}  // namespace torchrepro::protocol
