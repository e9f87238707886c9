#include "replayer/machine.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <c10/core/DefaultDtype.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <torch/version.h>

#include <algorithm>

#include "device/device.h"
#include "formats/error.h"
#include "formats/facts.h"
#include "formats/text.h"
#include "ops/describe.h"
#include "ops/moves.h"
#include "ops/settings.h"
#include "ops/sparse.h"
#include "replayer/cpu_forms/forms.h"
#include "replayer/judgement.h"
#include "replayer/kernel.h"
#include "replayer/offence.h"
#include "replayer/survey.h"

namespace torchrepro::replayer {
namespace {

bool is_same_software(const Capture& capture) {
  const auto recorded = fact(capture, facts::kTorch);
  return recorded.substr(0, recorded.find_first_of("+a")) == TORCH_VERSION &&
         fact(capture, facts::kCpuCapability) == at::get_cpu_capability();
}

void restore_generator(const Blob& state, c10::Device device) {
  auto generator = at::globalContext().defaultGenerator(device);
  generator.set_state(host_tensor(state, DType::kUInt8, {state.size()}));
}

}  // namespace

std::optional<c10::Device> enter_mode(const Capture& capture, Mode mode) {
  // Sums split across threads round differently, so a CPU job replays with as many as it had.
  if (std::ranges::all_of(capture.storages, &Device::is_cpu, &Storage::device)) {
    const auto threads = std::strtol(fact(capture, facts::kThreads).c_str(), nullptr, 10);
    if (threads > 0) at::set_num_threads(static_cast<int>(std::min(threads, 256L)));
  }
  if (mode == Mode::kCpu) return c10::kCPU;
  if (mode == Mode::kBlocking) ::setenv("CUDA_LAUNCH_BLOCKING", "1", /*replace=*/1);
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
      same_software_(is_same_software(capture)),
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
      if (!fault) return Inconclusive{first_line(device::message_of(error))};
      failure = judge_dead_device(*fault, {}, progress_.on_stand_ins == 0);
    } catch (const std::bad_alloc&) {
      return Inconclusive{"this machine has too little memory for the replay"};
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
  planted_.clear();
  const Op& op = capture_.ops[index];
  for (const auto& snapshot : op.snapshots) load(index, snapshot);
  for (const auto& extremes : op.extremes) plant(op, extremes);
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

// Stands in for a large operand with valid values, and an offending extreme at its real position.
void Machine::plant(const Op& op, const Extremes& extremes) {
  const View& view = extremes.view;
  if (is_known(memory_.certainty(view))) return;
  const auto values = host_tensor(extremes.values, view.dtype, {2});
  for (const auto& operand : ops::checked_operands(capture_, op)) {
    if (operand.view != view || !ops::is_range(operand.check->rule)) continue;
    const auto bad = offending_indices(operand, values, 1);
    // Valid extremes clear the whole operand, unless one is the exempt value, which hides others.
    const bool hides = operand.exempt && values.eq(*operand.exempt).any().item<bool>();
    if (bad.empty() && hides) continue;
    memory_.fill(view, ops::valid_value(operand.check->rule), Certainty::kStandIn);
    planted_.push_back(view);
    if (bad.empty()) continue;
    element_at(view, bad[0] == 0 ? extremes.smallest_at : extremes.largest_at)
        .copy_(values[bad[0]]);
  }
}

void Machine::repair(const ops::CheckedOperand& operand) {
  memory_.fill(operand.view, ops::valid_value(operand.check->rule), Certainty::kStandIn);
  if (ops::must_reach_limit(operand) && element_count(operand.view.sizes) > 0) {
    element_at(operand.view, element_count(operand.view.sizes) - 1)
        .fill_(operand.limit.value_or(0));
  }
}

at::Tensor Machine::element_at(const View& view, int64_t index) {
  auto element = memory_.tensor(view);
  for (const int64_t at : unravel(index, view.sizes)) element = element[at];
  return element;
}

Machine::Suspicion Machine::check(const Op& op) {
  // An op that has returned on the CPU has passed its checks. On a device it has only been queued.
  const bool settled =
      op.ending == Ending::kReturned && (device_of(capture_, op).is_cpu() || !device_suspected_);
  Suspicion suspicion;
  const auto operands = ops::checked_operands(capture_, op);
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto& operand = operands[i];
    const bool planted = std::ranges::find(planted_, operand.view) != planted_.end();
    const auto certainty = planted ? Certainty::kExact : memory_.certainty(operand.view);
    if (!is_known(certainty)) {
      if (!settled && operand.check->witnessed) {
        leave_undecided(fmt::format("'{}' of {} was not saved, so it cannot be checked",
                                    operand.check->operand, operator_of(capture_, op).name));
      }
      if (depth_ == Depth::kEverything || (!settled && operand.check->witnessed)) {
        repair(operand);
      }
    } else if (!settled && !suspicion.offence && options_.mode != Mode::kGpu) {
      const auto values = memory_.tensor(operand.view).cpu();
      const auto bad = offending(operand, values).flatten();
      const auto count = bad.count_nonzero().item<int64_t>();
      if (count == 0) continue;
      const auto first = bad.to(at::kByte).argmax().item<int64_t>();
      suspicion = {Offence{i, number_at(values, first), unravel(first, operand.view.sizes),
                           planted ? std::nullopt : std::optional(count)},
                   certainty};
    }
  }
  return suspicion;
}

bool Machine::same_device_type(const Op& op) const {
  const Device recorded = device_of(capture_, op);
  return c10::DeviceTypeName(memory_.map(recorded).type(), /*lower_case=*/true) == recorded.type;
}

Certainty Machine::certainty_of_inputs(const Op& op) const {
  const bool redrawn = op.random && (op.random_state.empty() || !same_device_type(op));
  auto worst = redrawn ? Certainty::kStandIn : Certainty::kExact;
  const bool by_form = form_for(op) != nullptr;
  const auto& parameters = operator_of(capture_, op).parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, access] = parameters[i];
    const auto* rate = op.arguments[i].as<double>();
    const Value* training = find_argument(capture_, op, "train");
    if (by_form && cpu_forms::is_dropout(name) && rate != nullptr && *rate > 0 &&
        (training == nullptr || *training == Value{true})) {
      return Certainty::kStandIn;
    }
    if (!reads(access) || (by_form && cpu_forms::ignores(name))) continue;
    for_each_view(op.arguments[i],
                  [&](const View& view) { worst = std::max(worst, memory_.certainty(view)); });
  }
  return std::min(worst, Certainty::kStandIn);
}

const cpu_forms::Form* Machine::form_for(const Op& op) const {
  const Operator& recorded = operator_of(capture_, op);
  const bool avoided = options_.no_cudnn && recorded.name.find("cudnn") != std::string::npos;
  return avoided || (target_.is_cpu() && !same_device_type(op))
             ? cpu_forms::find(full_name(recorded))
             : nullptr;
}

Certainty Machine::certainty_of_results(const Op& op, Certainty inputs) const {
  if (inputs != Certainty::kExact || (same_software_ && same_device_type(op) && !options_.no_cudnn))
    return inputs;
  return is_portable(capture_, op) ? inputs : Certainty::kApproximate;
}

void Machine::skip(const Op& op) {
  for_each_write(capture_, op,
                 [&](const View& view) { memory_.set_certainty(view, Certainty::kMissing); });
}

c10::Stack Machine::launch(const Op& op) {
  const Operator& recorded = operator_of(capture_, op);
  const auto handle = find_op(recorded);
  // Decided from this torch's schema: the capture's own word for it is not trusted.
  if (ops::describe(handle).effect == Effect::kExternal &&
      (!options_.custom_ops || recorded.name.starts_with("aten::"))) {
    throw Unavailable(fmt::format("{} is not run in a replay", recorded.name));
  }
  for_each_read(capture_, op, [&](const View& view) {
    memory_.fill_missing(view, /*seeded=*/depth_ == Depth::kEverything);
  });
  const Binder binder{[&](const View& view, const Parameter&) { return memory_.tensor(view); },
                      [&](const Device& device) { return memory_.map(device); }};
  auto stack = build_arguments(handle.schema(), recorded, op, binder);
  const auto device = memory_.map(device_of(capture_, op));
  ops::apply_settings(options_.no_cudnn ? op.settings & ~kCudnnEnabled : op.settings);
  c10::set_default_dtype(c10::scalarTypeToTypeMeta(static_cast<c10::ScalarType>(op.default_dtype)));
  if (!op.random_state.empty() && same_device_type(op)) restore_generator(op.random_state, device);
  progress_.in_kernel = true;
  const auto done = c10::make_scope_exit([&] { progress_.in_kernel = false; });
  if (const auto* form = form_for(op)) {
    stack = form->run({handle.schema(), stack});
  } else {
    try {
      call(handle, stack, device);
    } catch (const c10::Error&) {
      // The job's device took these dtypes, and the CPU may not.
      if (!device.is_cpu() || same_device_type(op) || op.ending != Ending::kReturned) throw;
      stack = build_arguments(handle.schema(), recorded, op, binder);
      if (!cpu_forms::run_widened(handle, stack)) throw;
    }
  }
  if (options_.mode == Mode::kBlocking) {
    if (const auto fault = device::wait(target_)) throw std::runtime_error(*fault);
  }
  return stack;
}

bool Machine::bind(const Value& recorded, const c10::IValue& result) {
  if (const auto* view = recorded.as<View>()) {
    return result.isTensor() && memory_.bind(*view, result.toTensor());
  }
  bool bound = true;
  if (const auto* sparse = recorded.as<Sparse>()) {
    const auto found = result.isTensor() ? ops::take_apart(result.toTensor()) : std::nullopt;
    if (!found || found->layout != sparse->layout) return false;
    for (size_t i = 0; i < found->parts.size(); ++i) {
      bound &= memory_.bind(sparse->parts[i], found->parts[i]);
    }
  } else if (const auto* list = recorded.as<Value::List>()) {
    if (!result.isList() || result.toListRef().size() != list->size()) return false;
    for (size_t i = 0; i < list->size(); ++i) bound &= bind((*list)[i], result.toListRef()[i]);
  }
  return bound;
}

void Machine::keep_results(const Op& op, const c10::Stack& results, Certainty certainty) {
  for_each_write(capture_, op, [&](const View& view) { memory_.set_certainty(view, certainty); });
  for (size_t i = 0; i < op.results.size(); ++i) {
    if (i < results.size() && bind(op.results[i], results[i])) continue;
    // Its shape depends on values, or on the device, and has come out otherwise.
    for_each_view(op.results[i],
                  [&](const View& view) { memory_.set_certainty(view, Certainty::kMissing); });
  }
}

std::optional<Failed> Machine::execute(size_t index) {
  auto failure = step(capture_.ops[index]);
  if (!failure) memory_.release_after(index);
  return failure;
}

std::optional<Failed> Machine::step(const Op& op) {
  const Effect effect = operator_of(capture_, op).effect;
  const bool returned = op.ending == Ending::kReturned;
  const bool runs_here =
      effect == Effect::kCompute || (effect == Effect::kExternal && options_.custom_ops);
  // Whatever an op wrote before the error that the job caught was saved at its next use.
  if (op.ending == Ending::kCaught || (returned && !runs_here)) {
    skip(op);
    ++progress_.replayed;
    return std::nullopt;
  }

  const Suspicion suspicion = check(op);
  const Certainty inputs = certainty_of_inputs(op);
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

  c10::Stack results;
  try {
    results = launch(op);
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
  keep_results(op, results, certainty_of_results(op, inputs));
  return std::nullopt;
}

std::optional<std::string> Machine::error_once_repaired(const Op& op) {
  for (const auto& operand : ops::checked_operands(capture_, op)) {
    repair(operand);
  }
  try {
    launch(op);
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
    if (op.ending == Ending::kReturned && !same_device_type(op)) {
      const auto operand = ops::checked_operands(capture_, op)[suspicion.offence->operand];
      return Failed{progress_.op, own_message(operand, *suspicion.offence), suspicion.offence,
                    suspicion.certainty};
    }
  }
  if (error_counts(capture_, op, message, is_known(inputs))) {
    return Failed{progress_.op, first_line(message), std::nullopt, inputs};
  }
  // On stand-ins, an error in an op that the job got past says nothing.
  if (is_known(inputs) || op.ending != Ending::kReturned || device::is_out_of_memory(message)) {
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
