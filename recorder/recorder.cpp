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
#include "base/known_stderr.h"
#include "base/memory_limit.h"
#include "base/text.h"
#include "formats/facts.h"
#include "pytorch/device/device.h"
#include "recorder/interception/dispatcher_hook.h"
#include "recorder/interception/op_context.h"
#include "recorder/journal/collector_protocol.h"
#include "recorder/journal/exit_handlers.h"
#include "recorder/journal/warning.h"
#include "recorder/service/hold.h"
#include "recorder/service/interpreter_hooks.h"
#include "recorder/service/service_thread.h"
#include "recorder/set_up.h"

namespace torchrepro::recorder {
namespace {

using journal::put_text;

constexpr std::chrono::seconds kDeviceTimeout(10);

// The socket stays open as long as the process lives, so that its closing tells the collector that
// the process has ended. The object is never destroyed, because static destructors run before that.
GuardedDescriptor& collector_socket = *new GuardedDescriptor;

// The recordings so far, keyed by segment size. A new block reuses a recording, so the number of
// journals does not grow with the number of blocks.
std::map<int64_t, Recording*>& recordings = *new std::map<int64_t, Recording*>;

// The last arguments of `start_under_record`, with which a forked child begins its own recording.
// The pointer is null while a block records, because a block covers only its own process.
struct ProcessStart {
  Facts facts;
  FrameSource frames;
};
const ProcessStart* process_start = nullptr;

constexpr size_t kFramesOfBlock = 128;

std::optional<int64_t> integer_in(const char* variable) {
  const char* text = std::getenv(variable);
  return parse_integer(text != nullptr ? text : "");
}

int64_t default_memory(const Options& options) {
  constexpr int64_t kDefault = int64_t{1} << 30;
  if (options.full) return usable_memory();
  return options.nan ? memory_share() / 4 : std::min(kDefault, memory_share() / 8);
}

// Returns how far the journal may grow for a requested step, of which tensors get half. The size is
// capped at 120 GiB so that the segment size does not change.
int64_t memory_for_a_requested_step(const Options& options) {
  constexpr int64_t kMost = int64_t{120} << 30;
  return options.memory > 0 ? 0 : std::min(kMost, memory_share());
}

// Resets the recorder in a forked child, which keeps the dispatcher hook but not the journals'
// memory.
void forget_in_child() {
  if (active_recording != nullptr)
    debug_log("forked from a recorded process, whose recording it does not share");
  // A child that the recorder itself forks, to fetch samples again, is not part of the job.
  awaits_first_op =
      (awaits_first_op || (active_recording != nullptr && process_start != nullptr)) &&
      !thread_state().inside_op;
  active_recording = nullptr;
  report_end_to(nullptr);
  thread_state() = {};
  collector_socket = {};
  forget_holds();
  forget_service_thread_in_child();
  for (const auto& [size, recording] : recordings) recording->journal().file().close();
  recordings.clear();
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

void report_device_fault(Recording& recording, c10::Device device) {
  debug_log("{} is dead", device.str());
  auto& header = recording.journal().header();
  put_text(header.failure_texts.set_up, describe_set_up({device}, ""));
  put_text(header.failure_texts.memory, describe_memory({device}));
  interpreter_hooks.on_device_fault();
  start_service_thread(collector_socket.get(), recording);
  protocol::send(collector_socket.get(), protocol::Message::kDeviceFault);
}

void report_capture_request() {
  protocol::send(collector_socket.get(), protocol::Message::kCaptureRequest);
}

Recording& prepare_recording(const Options& options, FrameSource frames) {
  const int64_t memory = options.memory > 0 ? options.memory : default_memory(options);
  const auto budget_mode = options.full  ? BudgetMode::kUnlimited
                           : options.nan ? BudgetMode::kNanCheck
                                         : BudgetMode::kDefault;
  const int64_t segment_size = Journal::segment_size_for(memory);
  // A journal whose descriptor the job has closed cannot be sent to another collector.
  if (const auto found = recordings.find(segment_size);
      found != recordings.end() && found->second->journal().descriptor() >= 0) {
    found->second->restart(memory, budget_mode, options.resumes);
    return *found->second;
  }
  auto* recording =
      new Recording(memory, budget_mode, frames, report_device_fault, report_capture_request);
  return *(recordings[segment_size] = recording);
}

// Returns a hash of the block's name and of the call stack that enters the block.
uint64_t place_of_block(const Facts& facts, FrameSource frames) {
  const auto name = facts.find(facts::kProgram);
  return (frames.identify != nullptr ? frames.identify(kFramesOfBlock).hash : 0) ^
         (name != facts.end() ? std::hash<std::string>()(name->second) : 0);
}

// Called in the handler of SIGABRT. A plain abort may come from a damaged heap, so such a process
// is held only if it may have a dead device.
void on_abort(bool by_exception) {
  with_recording([&](Recording& recording) {
    const bool uses_gpu = recording.journal().header().failure_texts.set_up.front() != '\0';
    if (by_exception || uses_gpu) hold_before_abort(collector_socket, recording);
  });
}

}  // namespace

bool start(Descriptor socket, const Options& options, const Facts& facts, FrameSource frames) {
  if (is_recording()) {
    debug_log("no new recording is started: one runs already");
    return false;
  }
  const HookBypass bypass;
  delete std::exchange(process_start, nullptr);
  Recording& recording = prepare_recording(options, frames);
  if (!options.resumes) recording.enter_block(place_of_block(facts, frames));
  Facts all = facts;
  all.emplace(facts::kCpuCapability, at::get_cpu_capability());
  if (options.nan) all.emplace(facts::kWatchesNan, "1");
  if (options.full) all.emplace(facts::kSavesAll, "1");
  recording.replace_facts(std::move(all));
  recording.allow_requests(memory_for_a_requested_step(options));
  install_dispatcher_hook();
  if (!protocol::send(socket.get(), protocol::Message::kJournal, recording.journal().descriptor()))
    throw std::runtime_error("the process that writes captures has gone");
  [[maybe_unused]] static const int registered =
      ::pthread_atfork(nullptr, nullptr, forget_in_child);
  collector_socket = GuardedDescriptor(std::move(socket));
  forget_service_thread();
  report_end_to(&recording.journal().header(), on_abort);
  active_recording = &recording;
  debug_log("recording, into a journal of {}", format_size(recording.journal().capacity()));
  return true;
}

void start_under_record(const Facts& facts, FrameSource frames) {
  awaits_first_op = false;
  const char* socket_name = std::getenv(protocol::kSocketVariable);
  if (socket_name == nullptr || is_recording()) return;
  remember_stderr();
  Descriptor socket;
  try {
    socket = protocol::connect(socket_name);
    const char* memory = std::getenv(protocol::kMemoryVariable);
    const Options options{memory != nullptr ? parse_size(memory) : 0,
                          std::getenv(protocol::kFullVariable) != nullptr,
                          std::getenv(protocol::kNanVariable) != nullptr, /*resumes=*/true};
    start(Descriptor(::fcntl(socket.get(), F_DUPFD_CLOEXEC, 0)), options, facts, frames);
    process_start = new ProcessStart{facts, frames};
    if (const auto step = integer_in(protocol::kAtStepVariable))
      with_recording([&](Recording& recording) { recording.request_step(step); });
  } catch (const std::exception& error) {
    // The reason goes to `record`, which prints each reason once for all processes, and so also
    // knows why it got no journal.
    const auto reason = device::message_of(error);
    debug_log("not recorded: {}", reason);
    if (!protocol::send(socket.get(), protocol::Message::kNotRecording) ||
        !protocol::send_bytes(socket.get(), std::as_bytes(std::span(reason)))) {
      stop_after_error(error);
    }
  }
}

bool begin_in_forked_child() noexcept {
  if (!awaits_first_op.exchange(false)) return false;
  try {
    const ProcessStart parent = *process_start;
    start_under_record(parent.facts, parent.frames);
  } catch (const std::exception& error) {
    stop_after_error(error);
  }
  return active_recording != nullptr;
}

bool is_recording() { return ensure_recording(); }

void set_fact(const std::string& key, const std::string& value) {
  with_recording([&](Recording& recording) { recording.define_fact(key, value); });
}

void finish(int exit_code) {
  awaits_first_op = false;
  active_recording = nullptr;
  note_end(exit_code == 0 ? journal::State::kClean : journal::State::kExited, exit_code);
}

void note_causes(const std::string& causes, uint64_t identity) {
  with_recording([&](Recording& recording) {
    auto& header = recording.journal().header();
    if (header.state != journal::State::kRunning) return;
    put_text(header.failure_texts.causes, causes);
    header.failed_exception = identity;
  });
}

void note_thread_error(uint64_t identity) {
  with_recording([&](Recording& recording) { recording.note_thread_error(identity); });
}

void note_failure(const Exception& exception) {
  note_causes(exception.causes, exception.identity);
  with_recording([&](Recording& recording) {
    auto& texts = recording.journal().header().failure_texts;
    put_text(texts.reported, exception.reported);
    put_text(texts.traceback, exception.traceback, /*keep_end=*/true);
    recording.flush_capture_requests();
    note_end(journal::State::kFailed, 0);
    recording.note_live_tensors_after(exception.causes);
    const auto devices = recording.freeze();
    put_text(texts.memory, describe_memory(devices));
  });
}

void pause_now(Recording& recording) { pause_for_request(collector_socket, recording); }

void notify_collector() {
  with_recording([](Recording& recording) { hold_after_failure(collector_socket, recording); });
  active_recording = nullptr;
}

void prepare_to_exit(int exit_code, bool handles_error) {
  with_recording([&](Recording& recording) {
    auto& header = recording.journal().header();
    // The job's `sys.excepthook` may exit, before Python comes to `notify_collector`.
    if (header.state == journal::State::kFailed) return notify_collector();
    if (header.state != journal::State::kRunning) return;
    header.code = exit_code;
    if (exit_code != 0 && (recording.check_devices() || (handles_error && header.steps > 0)))
      hold_before_exit(collector_socket, recording);
  });
}

void finish_serving() {
  bool has_failed = false;
  with_recording([&](Recording& recording) {
    has_failed = recording.journal().header().state != journal::State::kRunning;
    if (!has_failed && recording.check_devices()) hold_before_exit(collector_socket, recording);
  });
  // After an uncaught exception, the process waits only once its traceback has been printed. Until
  // then, the rescue of another rank may need the service thread.
  if (!has_failed) stop_service_thread();
}

bool check_devices() {
  bool met_fault = false;
  with_recording([&](Recording& recording) { met_fault = recording.check_devices(); });
  return met_fault;
}

bool flush_capture_requests(bool waits_for_losses) {
  bool has_any = false;
  with_recording([&](Recording& recording) {
    for (const auto device : recording.devices_to_wait_for(waits_for_losses))
      device::check_health(device, kDeviceTimeout);
    has_any = recording.flush_capture_requests();
    if (waits_for_losses) pause_if_due(recording);
  });
  return has_any;
}

void capture_step() {
  with_recording([](Recording& recording) { recording.request_step(std::nullopt); });
}

bool raised_by_op(const std::string& text) {
  bool found = false;
  with_recording([&](Recording& recording) { found = recording.has_pending_error_named_in(text); });
  return found;
}

int64_t begin_optimizer(uint64_t key, double learning_rate) {
  thread_state().inside_optimizer = true;
  thread_state().optimizer_inside_backward = is_inside_backward();
  int64_t finished = 0;
  with_recording(
      [&](Recording& recording) { finished = recording.begin_optimizer(key, learning_rate); });
  return finished;
}

void end_optimizer(uint64_t key) {
  thread_state().inside_optimizer = false;
  with_recording([&](Recording& recording) {
    recording.end_optimizer(key, is_inside_backward());
    // If another rank fails, this rank's state is rescued too.
    if (recording.journal().header().group_count > 0)
      start_service_thread(collector_socket.get(), recording);
  });
}

void end_scaled_step() {
  with_recording([](Recording& recording) { recording.end_scaled_step(); });
}

void note_restored_steps(int64_t finished) {
  with_recording([&](Recording& recording) { recording.note_restored_steps(finished); });
}

void end_step() {
  with_recording([](Recording& recording) { recording.end_step(); });
}

void note_loss_scaler() {
  with_recording([](Recording& recording) { recording.note_loss_scaler(); });
}

bool has_loss_scaler() {
  bool found = false;
  with_recording([&](Recording& recording) { found = recording.has_loss_scaler(); });
  return found;
}

void note_own_device_memory() { job_manages_device_memory = true; }

void hold_window(bool held) {
  with_recording([&](Recording& recording) { recording.hold_window(held); });
}

void pause() { ++thread_state().paused; }

void resume() { --thread_state().paused; }

void begin_batch() {
  if (thread_state().paused > 0) return;  // This is a DataLoader inside another DataLoader.
  with_recording([](Recording& recording) {
    recording.begin_batch();
    pause_if_due(recording);
  });
}

void tag_batch(std::vector<BatchPart> parts, const std::string& loader, int64_t batch) {
  with_recording(
      [&](Recording& recording) { recording.tag_batch(std::move(parts), loader, batch); });
}

uint64_t errors_on_this_thread() { return thread_state().errors; }

uint64_t error_count() {
  uint64_t count = 0;
  with_recording([&](Recording& recording) { count = recording.error_count(); });
  return count;
}

}  // namespace torchrepro::recorder
