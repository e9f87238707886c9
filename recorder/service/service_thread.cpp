#include "recorder/service/service_thread.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/debug_log.h"
#include "recorder/active_recording.h"
#include "recorder/journal/collector_protocol.h"
#include "recorder/service/quiet_thread.h"
#include "recorder/service/requests.h"

namespace torchrepro::recorder {
namespace {

struct Service {
  GuardedDescriptor socket;
  std::mutex serving;  // Held from the collector's first request until the collector is done.
  bool is_stopped = false;
};

// A Service is never destroyed, because its thread may outlive the static destructors.
std::atomic<Service*> running_service = nullptr;
std::atomic<bool> has_started_service = false;

void run_service(Service& service, Recording& recording) {
  for (bool is_open = true; is_open;) {
    pollfd watch{service.socket.get(), POLLIN, 0};
    if (watch.fd < 0 || TEMP_FAILURE_RETRY(::poll(&watch, 1, -1)) < 0) break;
    const std::lock_guard lock(service.serving);
    is_open =
        !service.is_stopped && serve_requests(service.socket, recording, /*devices_idle=*/false);
  }
  const std::lock_guard lock(service.serving);
  service.socket = {};
}

}  // namespace

void start_service_thread(int collector_socket, Recording& recording) {
  if (has_started_service.load(std::memory_order_relaxed) || has_started_service.exchange(true))
    return;
  try {
    auto [own_end, collector_end] = protocol::socket_pair();
    auto* service = new Service{GuardedDescriptor(std::move(own_end))};
    running_service = service;
    if (start_thread_without_signals([service, &recording] { run_service(*service, recording); }))
      protocol::send(collector_socket, protocol::Message::kService, collector_end.get());
  } catch (const std::system_error& error) {
    debug_log("no socket serves the collector: {}", error.what());
  }
}

void serve_on_new_thread(Descriptor socket, Recording& recording) {
  start_thread_without_signals([own = GuardedDescriptor(std::move(socket)), &recording] {
    serve_requests(own, recording, /*devices_idle=*/false);
  });
}

void stop_service_thread() {
  Service* service = running_service;
  if (service == nullptr) return;
  const std::lock_guard lock(service->serving);
  service->is_stopped = true;
  ::shutdown(service->socket.get(), SHUT_RDWR);
}

void forget_service_thread_in_child() {
  if (Service* service = running_service) service->socket = {};
  forget_service_thread();
}

void forget_service_thread() {
  running_service = nullptr;
  has_started_service = false;
}

}  // namespace torchrepro::recorder
