#include "replayer/machine.h"

#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "device/device.h"
#include "formats/facts.h"
#include "formats/process_end.h"
#include "ops/moves.h"
#include "ops/names.h"
#include "replayer/judgement.h"
#include "replayer/kernel.h"
#include "replayer/non_finite.h"
#include "sandbox/confine.h"

namespace torchrepro::replayer {

constexpr const char* kOutOfMemory = "the replay ran out of memory. --memory raises its cap";

std::optional<c10::Device> enter_mode(const Capture& capture, const ReplayOptions& options) {
  using sandbox::Freedom;
  sandbox::confine(options.mode == Mode::kCpu ? Freedom::kArithmetic : Freedom::kDevice,
                   options.memory);
  // Sums split across threads round differently, so a CPU job replays with as many as it had.
  if (uses_only_cpu(capture)) {
    const int64_t threads = parse_integer(fact(capture, facts::kThreads)).value_or(0);
    if (threads > 0) at::set_num_threads(static_cast<int>(std::min<int64_t>(threads, 256)));
  }
  if (options.mode == Mode::kCpu) return c10::kCPU;
  if (options.mode == Mode::kBlocking) ::setenv("CUDA_LAUNCH_BLOCKING", "1", /*replace=*/1);
  return device::open_accelerator();
}

Machine::Machine(const Capture& capture, const ReplayOptions& options, Depth depth,
                 c10::Device target, Progress& progress)
    : capture_(capture),
      options_(options),
      depth_(depth),
      target_(target),
      progress_(progress),
      memory_(capture, target),
      checker_(capture, memory_),
      launcher_(capture, options, target, memory_, progress.in_kernel),
      device_suspected_(may_be_device_fault(capture)) {}

Outcome Machine::run() {
  std::optional<Failed> failure;
  for (size_t index = 0; index < capture_.ops.size() && !failure && !device_dead_; ++index) {
    try {
      prepare(index);
      failure = execute(index);
    } catch (const c10::Error& error) {
      // A copy of our own may be the first to meet the fault of an earlier op.
      const auto fault = device::wait(target_);
      if (!fault) {
        const auto message = first_line(device::message_of(error));
        return Inconclusive{is_error_of_kind(message, ErrorKind::kOutOfMemory) ? kOutOfMemory
                                                                               : message};
      }
      failure = judge_dead_device(*fault, {}, progress_.on_stand_ins == 0);
    } catch (const std::bad_alloc&) {
      return Inconclusive{kOutOfMemory};
    }
  }
  if (const auto fault = failure || device_dead_ ? std::nullopt : device::wait(target_)) {
    failure = judge_dead_device(*fault, {}, progress_.on_stand_ins == 0);
  }
  if (failure) return *failure;
  if (!undecided_.empty()) return Inconclusive{undecided_, false, /*reached_end=*/!device_dead_};
  return Passed{};
}

void Machine::leave_undecided(const std::string& reason) {
  if (undecided_.empty()) undecided_ = reason;
}

void Machine::prepare(size_t index) {
  progress_.op = index;
  const Op& op = capture_.ops[index];
  for (const auto& snapshot : op.snapshots) load(index, snapshot);
  checker_.plant_extremes(op);
}

void Machine::load(size_t index, const Snapshot& snapshot) {
  const View& view = snapshot.view;
  const bool verified = snapshot.kind != SnapshotKind::kUnverified;
  if (snapshot.bytes.empty()) {
    if (!verified) memory_.set_certainty(view, Certainty::kMissing);
    return;
  }
  const Certainty held = memory_.certainty(view);
  const bool derived = snapshot.kind == SnapshotKind::kDerived;
  if (derived && options_.recompute && is_known(held)) return;
  // Comparing waits for the device, which this mode does as little as it can.
  if (held == Certainty::kExact && options_.mode != Mode::kGpu) {
    if (memory_.holds(snapshot)) return;
    changed_from_outside_.emplace(index, view.storage);
    // Something that the tap could not see went into it, and so perhaps into anything else.
    if (derived) memory_.demote_all();
  }
  memory_.load(snapshot, verified ? Certainty::kExact : Certainty::kApproximate);
}

Machine::Suspicion Machine::check(const Op& op) {
  // An op that has returned on the CPU has passed its checks. On a device it has only been queued.
  const bool settled =
      op.ending == Ending::kReturned && (device_of(capture_, op).is_cpu() || !device_suspected_);
  Suspicion suspicion;
  const auto operands = ops::checked_operands(capture_, op);
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto& operand = operands[i];
    const auto certainty = checker_.certainty(operand);
    if (!is_known(certainty)) {
      const bool in_doubt = !settled && operand.check->witnessed;
      if (in_doubt) {
        leave_undecided(fmt::format("'{}' of {} was not saved, so it cannot be checked",
                                    operand.check->operand, operator_of(capture_, op).name));
      }
      if (in_doubt || depth_ == Depth::kEverything) checker_.repair(operand);
    } else if (!settled && !suspicion.offence && options_.mode != Mode::kGpu) {
      suspicion = {checker_.first_offence(operand, i), certainty};
    }
  }
  return suspicion;
}

std::optional<Failed> Machine::check_alarm(const Op& op) {
  const auto views = reads_of(capture_, op);
  if (views.empty()) return std::nullopt;
  const Certainty certainty = memory_.certainty(views[0]);
  if (!is_known(certainty)) {
    leave_undecided("the values that led to the NaN or inf were not saved");
    return std::nullopt;
  }
  const auto found = worst_element(memory_.tensor(views[0]));
  if (!found) return std::nullopt;
  return Failed{progress_.op, alarm_message(capture_, op, found->value),
                std::nullopt, certainty,
                false,        found};
}

void Machine::skip(const Op& op) {
  for_each_write(capture_, op,
                 [&](const View& view) { memory_.set_certainty(view, Certainty::kMissing); });
}

std::optional<Failed> Machine::execute(size_t index) {
  auto failure = step(index);
  if (!failure) memory_.release_after(index);
  return failure;
}

void Machine::lead_up_to(size_t last, const Visit& run, const Visit& loaded, Weights weights) {
  const auto needed = ancestry_of(capture_, last, weights);
  for (size_t index = 0; index <= last; ++index) {
    prepare(index);
    if (loaded) loaded(index);
    if (index == last) break;
    std::ranges::binary_search(needed, index) ? run(index) : skip(capture_.ops[index]);
    memory_.release_after(index);
  }
}

bool Machine::run_again(size_t index) {
  const Op& op = capture_.ops[index];
  try {
    launcher_.keep_results(op, launcher_.launch(op, /*seeded=*/false), Certainty::kExact);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

std::optional<Failed> Machine::step(size_t index) {
  const Op& op = capture_.ops[index];
  if (operator_of(capture_, op).name == ops::kAlarm) return check_alarm(op);
  const Effect effect = operator_of(capture_, op).effect;
  const bool returned = op.ending == Ending::kReturned;
  const bool runs_here = effect == Effect::kCompute ||
                         (effect == Effect::kExternal && was_loaded(operator_of(capture_, op)));
  // Whatever an op wrote before the error that the job caught was saved at its next use.
  if (op.ending == Ending::kCaught || (returned && !runs_here)) {
    skip(op);
    ++progress_.replayed;
    return std::nullopt;
  }

  const Suspicion suspicion = check(op);
  const Manner manner = launcher_.manner_of(op);
  const Certainty inputs = certainty_of_inputs(
      capture_, op, manner, [&](const View& view) { return memory_.certainty(view); });
  const bool in_depth =
      depth_ == Depth::kEverything ||
      (is_known(inputs) && (depth_ == Depth::kKnown || ops::move_of(capture_, op) != nullptr));
  if (!in_depth && !suspicion.offence && !raised_by_itself(op)) {
    skip(op);
    ++progress_.skipped;
    return std::nullopt;
  }
  ++progress_.replayed;
  progress_.on_stand_ins += is_known(inputs) ? 0 : 1;
  progress_.inputs_known = is_known(inputs);
  if (suspicion.offence && target_.is_cpu() && op.ending != Ending::kRaised) {
    const auto operand = ops::checked_operands(capture_, op)[suspicion.offence->operand];
    if (!ops::cpu_raises(*operand.check, capture_, op)) {
      return Failed{progress_.op, own_message(operand, *suspicion.offence), suspicion.offence,
                    suspicion.certainty, /*may_crash=*/true};
    }
  }

  const bool watched = op.watch.kind != Watch::Kind::kNone && is_known(inputs);
  const auto before = watched ? copy_inputs(capture_, op, memory_) : Inputs();
  c10::Stack results;
  try {
    results = launcher_.launch(op, /*seeded=*/depth_ == Depth::kEverything);
  } catch (const InputError&) {
    throw;
  } catch (const Unavailable& error) {
    if (effect != Effect::kExternal || !returned) leave_undecided(error.what());
    skip(op);
    return std::nullopt;
  } catch (const std::exception& error) {
    auto failure = judge(op, device::message_of(error), suspicion, inputs);
    if (!failure) skip(op);
    return failure;
  }
  if (raised_by_itself(op) && !is_known(inputs)) {
    leave_undecided(fmt::format("{} raised an error in the job, and its inputs were not saved",
                                operator_of(capture_, op).name));
  }
  launcher_.keep_results(op, results, certainty_of_results(capture_, op, manner, inputs));
  return watched ? judge_watched(capture_, index, before, results, memory_) : std::nullopt;
}

std::optional<std::string> Machine::error_once_repaired(const Op& op) {
  for (const auto& operand : ops::checked_operands(capture_, op)) {
    checker_.repair(operand);
  }
  try {
    launcher_.launch(op, /*seeded=*/false);
    return std::nullopt;
  } catch (const std::exception& error) {
    return device::message_of(error);
  }
}

std::optional<Failed> Machine::judge(const Op& op, const std::string& message, Suspicion suspicion,
                                     Certainty inputs) {
  if (const auto fault = device::wait(target_)) {
    const bool blocking = options_.mode == Mode::kBlocking;
    return judge_dead_device(*fault, suspicion,
                             blocking ? is_known(inputs) : progress_.on_stand_ins == 0);
  }
  if (suspicion.offence) {
    // A bad value may sit beside the real cause, such as a wrong shape.
    if (error_once_repaired(op) != message) {
      return Failed{progress_.op, first_line(message), suspicion.offence, suspicion.certainty};
    }
    // The job's device took these shapes and dtypes, so it is only the CPU that refuses them.
    if (op.ending == Ending::kReturned && !launcher_.manner_of(op).same_device_type) {
      const auto operand = ops::checked_operands(capture_, op)[suspicion.offence->operand];
      return Failed{progress_.op, own_message(operand, *suspicion.offence), suspicion.offence,
                    suspicion.certainty};
    }
  }
  if (error_counts(capture_, op, message, is_known(inputs))) {
    return Failed{progress_.op, first_line(message), std::nullopt, inputs};
  }
  if (target_.is_cpu() && is_error_of_kind(message, ErrorKind::kOutOfMemory))
    leave_undecided(kOutOfMemory);
  // On stand-ins, an error in an op that the job got past says nothing.
  if (is_known(inputs) || op.ending != Ending::kReturned ||
      is_error_of_kind(message, ErrorKind::kOutOfMemory)) {
    leave_undecided(fmt::format("{} fails here in a way that it did not in the job: {}",
                                operator_of(capture_, op).name, first_line(message)));
  }
  return std::nullopt;
}

std::optional<Failed> Machine::judge_dead_device(const std::string& message,
                                                 const Suspicion& suspicion, bool inputs_known) {
  device_dead_ = true;
  if (!suspicion.offence && !inputs_known && !repeats_device_error(capture_, message)) {
    undecided_ = fmt::format("the device failed on stand-ins, and not as it did in the job: {}",
                             first_line(message));
    return std::nullopt;
  }
  const auto op = options_.mode == Mode::kBlocking ? std::optional(progress_.op) : std::nullopt;
  const auto certainty = inputs_known ? Certainty::kExact : Certainty::kStandIn;
  return Failed{op, first_line(message), suspicion.offence,
                suspicion.offence ? suspicion.certainty : certainty};
}

}  // namespace torchrepro::replayer
