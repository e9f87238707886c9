#include "recorder/recorder.h"

#include <ATen/Version.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/debug_log.h"
#include "base/text.h"
#include "device/cuda.h"
#include "device/device.h"
#include "formats/facts.h"
#include "recorder/exit_handlers.h"
#include "recorder/handover.h"
#include "recorder/tap.h"

namespace torchrepro::recorder {
namespace {

constexpr std::chrono::seconds kDeviceTimeout(10);

// Open for as long as the process lives: when it closes, the harvester knows that the process has
// ended.
int harvester_socket = -1;
int journal_descriptor = -1;

// The next block reuses it, so that a suite of many tests allocates only one journal.
Recording* last_recording = nullptr;
Options last_options;

int64_t default_memory(const Options& options) {
  constexpr int64_t kLean = int64_t{1} << 30;
  const int64_t machine = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  if (options.full) return machine;
  if (!options.nan) return kLean;
  const char* ranks = std::getenv("LOCAL_WORLD_SIZE");
  return std::max(
      kLean,
      machine / 4 / std::max<int64_t>(parse_integer(ranks != nullptr ? ranks : "").value_or(1), 1));
}

// A forked child keeps the tap, but not the journal's memory.
void forget_in_child() {
  if (is_recording())
    debug_log("forked from a recorded process, whose recording it does not share");
  active_recording = last_recording = nullptr;
  report_end_to(nullptr);
  thread_state() = {};
  for (int* descriptor : {&harvester_socket, &journal_descriptor}) {
    if (*descriptor >= 0) ::close(std::exchange(*descriptor, -1));
  }
}

std::string describe_memory(const std::vector<c10::Device>& devices) {
  auto text = describe_host_peak(RUSAGE_SELF);
  for (const auto device : devices) {
    if (const auto use = device::memory_use(device)) {
      text += fmt::format("; {}: {} in tensors, {} at the peak, {} reserved", device.str(),
                          format_size(use->allocated), format_size(use->peak),
                          format_size(use->reserved));
    }
  }
  return text;
}

// Empty for a job that never asked for a GPU, since the GPU set-up cannot have caused its failure.
std::string describe_set_up(const std::vector<c10::Device>& devices, const Exception& exception) {
  const auto used = std::ranges::find_if(devices, &c10::Device::is_cuda);
  const auto gpu = used != devices.end() ? std::optional<int>(used->index()) : std::nullopt;
  if (!gpu && !is_error_of_kind(exception.causes, ErrorKind::kNoDevice)) return "";
  std::string lines;
  for (const auto& [key, value] : device::cuda::describe(gpu))
    lines += fmt::format("{}={}\n", key, value);
  return lines;
}

bool read_storage(Recording& recording, const handover::Request& request, bool devices_live,
                  Bytes& into) {
  const auto storage = recording.unchanged(request.version, devices_live);
  const auto& region = request.region;
  if (!storage || std::cmp_greater(region.end(), storage.nbytes())) return false;
  const std::byte* data = address_of(*storage.unsafeGetStorageImpl());
  into.resize(request.size);
  if (storage.device().is_cpu()) {
    gather(region, data, request.skip, into);
  } else if (devices_live) {
    try {
      device::copy_to_host(into, data + region.begin + request.skip, storage.device());
    } catch (const c10::Error&) {
      return false;
    }
  } else {
    return false;
  }
  // Another thread may have written to it meanwhile.
  return static_cast<bool>(recording.unchanged(request.version, devices_live));
}

void serve_harvester(Recording& recording, bool devices_live) {
  if (!handover::send(harvester_socket, handover::Message::kFailed)) return;
  Bytes bytes;
  for (handover::Request request{};
       handover::receive_value(harvester_socket, request) && request.size > 0;) {
    const bool found = read_storage(recording, request, devices_live, bytes);
    if (!handover::send_value(harvester_socket, found)) return;
    if (found && !handover::send_bytes(harvester_socket, bytes)) return;
  }
}

}  // namespace

bool start(Descriptor socket, const Options& options, const Facts& facts, FrameSource frames) {
  if (is_recording()) {
    debug_log("no new recording is started: one runs already");
    return false;
  }
  const Untapped untapped;
  if (last_recording != nullptr && last_options == options) {
    last_recording->restart();
  } else {
    const auto budget_mode = options.full  ? BudgetMode::kUnlimited
                             : options.nan ? BudgetMode::kTwoSteps
                                           : BudgetMode::kLean;
    last_recording = new Recording(options.memory > 0 ? options.memory : default_memory(options),
                                   budget_mode, frames);
    last_options = options;
    last_recording->define_fact(facts::kCpuCapability, at::get_cpu_capability());
    if (options.nan) last_recording->define_fact(facts::kWatchesNan, "1");
  }
  for (const auto& [key, value] : facts) last_recording->define_fact(key, value);
  install_tap();
  if (!handover::send(socket.get(), handover::Message::kJournal,
                      last_recording->journal().descriptor())) {
    throw std::runtime_error("the process that writes captures has gone");
  }
  [[maybe_unused]] static const int registered =
      ::pthread_atfork(nullptr, nullptr, forget_in_child);
  const Descriptor earlier(std::exchange(harvester_socket, socket.release()));
  journal_descriptor = last_recording->journal().descriptor();
  report_end_to(&last_recording->journal().header());
  active_recording = last_recording;
  debug_log("recording, into a journal of {}", format_size(last_recording->journal().capacity()));
  return true;
}

void start_under_record(const Facts& facts, FrameSource frames) {
  const char* socket_name = std::getenv(handover::kSocketVariable);
  if (socket_name == nullptr || is_recording()) return;
  Descriptor socket;
  try {
    socket = handover::connect(socket_name);
    const char* memory = std::getenv(handover::kMemoryVariable);
    const Options options{memory != nullptr ? parse_size(memory) : 0,
                          std::getenv(handover::kFullVariable) != nullptr,
                          std::getenv(handover::kNanVariable) != nullptr};
    start(Descriptor(::fcntl(socket.get(), F_DUPFD_CLOEXEC, 0)), options, facts, frames);
  } catch (const std::exception& error) {
    // Sent to `record`, which prints each reason once for all processes, and so knows why it got no
    // journal.
    const auto reason = device::message_of(error);
    debug_log("not recorded: {}", reason);
    if (!handover::send(socket.get(), handover::Message::kNotRecording) ||
        !handover::send_bytes(socket.get(), std::as_bytes(std::span(reason)))) {
      stop_after_error(error);
    }
  }
}

bool is_recording() { return active_recording != nullptr; }

void set_fact(const std::string& key, const std::string& value) {
  with_recording([&](Recording& recording) { recording.define_fact(key, value); });
}

void finish(int exit_code) {
  active_recording = nullptr;
  note_end(exit_code == 0 ? journal::State::kClean : journal::State::kExited, exit_code);
}

void note_causes(const std::string& causes) {
  with_recording([&](Recording& recording) {
    put_text(recording.journal().header().failure_texts.causes, causes);
  });
}

void note_failure(const Exception& exception) {
  with_recording([&](Recording& recording) {
    auto& texts = recording.journal().header().failure_texts;
    put_text(texts.reported, exception.reported);
    put_text(texts.traceback, exception.traceback, /*keep_end=*/true);
    put_text(texts.causes, exception.causes);
    note_end(journal::State::kFailed, 0);
    recording.note_live_tensors_after(exception.causes);
    recording.freeze();
  });
}

void fail(const Exception& exception) {
  note_failure(exception);
  with_recording([&](Recording& recording) {
    auto& texts = recording.journal().header().failure_texts;
    bool devices_live = true;
    const auto devices = recording.freeze();
    put_text(texts.memory, describe_memory(devices));
    for (const auto device : devices) {
      const auto health = device::probe(device, kDeviceTimeout);
      devices_live &= health.idle;
      debug_log("{} after the failure: {}", device.str(),
                health.idle            ? "idle"
                : health.error.empty() ? "still busy"
                                       : health.error);
      if (!health.error.empty()) put_text(texts.device_error, health.error);
    }
    put_text(texts.set_up, describe_set_up(devices, exception));
    serve_harvester(recording, devices_live);
  });
  active_recording = nullptr;
}

void begin_optimizer() { thread_state().inside_optimizer = true; }

void end_optimizer() {
  thread_state().inside_optimizer = false;
  with_recording([](Recording& recording) { recording.end_step(/*by_optimizer=*/true); });
}

void end_step() {
  with_recording([](Recording& recording) { recording.end_step(/*by_optimizer=*/false); });
}

void hold_window(bool held) {
  with_recording([&](Recording& recording) { recording.hold_window(held); });
}

void pause() { ++thread_state().paused; }

void resume() { --thread_state().paused; }

void begin_batch() {
  if (thread_state().paused > 0) return;  // A DataLoader inside another.
  with_recording([](Recording& recording) { recording.begin_batch(); });
}

void label_batch(const std::vector<BatchPart>& parts) {
  with_recording([&](Recording& recording) { recording.label_batch(parts); });
}

}  // namespace torchrepro::recorder
