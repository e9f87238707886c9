#include "recorder/collector/rescue/rank_state.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <set>

#include "base/debug_log.h"
#include "recorder/collector/rescue/decision.h"

namespace torchrepro::collector {
namespace {

using journal::TrainingStep;

// Earlier values are kept in memory until they are written, so only small tensors are rolled back.
constexpr int64_t kMostBytesRolledBack = 128 << 20;

auto device_ops_of(const JobHistory& history) {
  return history.trace().ops | std::views::filter([&history](const Op& op) {
           return !device_of(history.trace(), op).is_cpu();
         });
}

bool has_device_finished(const JobHistory& history, const TrainingStep& marks) {
  Progress of_last_op = Progress::kCompleted;
  for (const Op& op : device_ops_of(history)) {
    if (op.serial > marks.ended_after) continue;
    of_last_op = history.progress_of(op);
    if (op.phase == Phase::kOptimizer && of_last_op != Progress::kCompleted) return false;
  }
  return of_last_op != Progress::kNotRun;
}

// Returns whether the device may have come to this moment, or nothing if no later op shows that.
std::optional<bool> may_have_reached(const JobHistory& history, uint64_t moment) {
  std::optional<bool> reached;
  for (const Op& op : device_ops_of(history)) {
    if (op.serial <= moment) continue;
    if (history.progress_of(op) != Progress::kNotRun) return true;
    reached = false;
  }
  return reached;
}

bool may_be_inside_update(const JobHistory& history, const TrainingStep& marks, bool is_idle) {
  const bool has_ended = is_idle || may_have_reached(history, marks.ended_after).value_or(false);
  return !has_ended || (marks.update_began_after != TrainingStep::kNotYet &&
                        may_have_reached(history, marks.update_began_after).value_or(true));
}

// The ops between a step's optimizer and the next step belong to the finished step. An example is
// the update of a GradScaler. The next step's mark comes at its first batch or autograd node, but a
// module may write to its buffers before that, as spectral normalization does.
struct Boundary {
  enum class Sign : uint8_t {
    kNone,  // The job failed before the next step began.
    kOp,    // The last ops before the boundary may be the first ones of the next step.
    kBatch,
  };

  uint64_t last_op = 0;
  Sign sign = Sign::kNone;
};

Boundary boundary_after(const JobHistory& history, const TrainingStep& marks) {
  using enum Boundary::Sign;
  uint64_t last = marks.ended_after;
  for (const Op& op : history.trace().ops) {
    if (op.serial <= marks.ended_after) continue;
    if (op.serial > marks.next_began_after) break;
    if (op.phase == Phase::kOptimizer || !module_of(history.trace(), op).empty())
      return {op.serial - 1, kOp};
    last = std::max(last, op.serial);
  }
  if (marks.next_began_after == TrainingStep::kNotYet) return {last, kNone};
  return {marks.next_began_after, marks.next_began_with_batch ? kBatch : kOp};
}

// Returns the memory of the tensors that ops have created after this moment.
std::vector<MemoryRange> created_after(const JobHistory& history, uint64_t moment) {
  const Capture& trace = history.trace();
  std::vector<MemoryRange> ranges;
  std::set<uint32_t> seen;
  for (const Op& op : trace.ops) {
    for_each_view(op.arguments, [&](const View& view) { seen.insert(view.storage); });
    for_each_view(op.results, [&](const View& view) {
      if (!seen.insert(view.storage).second || op.serial <= moment) return;
      const auto place = collector::place_of(trace.storages[view.storage], extent(view));
      if (place && place->size > 0) ranges.push_back(*place);
    });
  }
  return ranges;
}

// Gives each tensor that has changed since a step its earlier bytes, where those are known.
class RollBack {
 public:
  RollBack(RankState& rank, const JobHistory& history, const TrainingStep& marks)
      : rank_(rank),
        history_(history),
        marks_(marks),
        created_(created_after(history, rank.moment)) {}

  // Returns whether the tensor now stands for its value at the step.
  bool apply(StateTensor& tensor) {
    if (tensor.bytes || tensor.range.size == 0) return true;
    const auto overlaps = [&](const MemoryRange& range) { return range.overlaps(tensor.range); };
    if (std::ranges::any_of(created_, overlaps)) return false;
    // A compiled or frozen model may update its statistics before the next step's mark.
    const bool is_statistic = tensor.role == TensorRole::kStatistics;
    const uint64_t moment = is_statistic ? marks_.ended_after : rank_.moment;
    // With accumulated gradients, the journal no longer has the step's first batches.
    if (is_statistic && history_.first_op() > moment + 1 && has_lost_forward_pass(tensor))
      return false;
    if (history_.is_as_at(moment, tensor.range)) return true;
    if (tensor.role == TensorRole::kTrained || tensor.range.size > room_) return false;
    tensor.bytes = history_.saved_at(moment, tensor.range);
    if (!tensor.bytes) tensor.bytes = count_steps_back(tensor);
    if (tensor.bytes) room_ -= tensor.range.size;
    return tensor.bytes.has_value();
  }

 private:
  [[nodiscard]] bool has_lost_forward_pass(const StateTensor& tensor) const {
    const bool has_next_step_begun = marks_.next_began_after < history_.first_op() - 1;
    return has_next_step_begun &&
           (marks_.has_gradients || !history_.writes_to(tensor.range).empty());
  }

  // torch's optimizers add 1 to a step count on the host each time that they write to it.
  std::optional<Bytes> count_steps_back(const StateTensor& tensor) {
    if (tensor.role != TensorRole::kOptimizer || !rank_.state.has_stock_optimizers ||
        !tensor.name.ends_with(".step") || !tensor.range.is_on_host() ||
        tensor.type->torch_name != "float32" || tensor.range.size != sizeof(float) ||
        history_.has_gap_after(rank_.moment, /*on_host=*/true)) {
      return std::nullopt;
    }
    Bytes bytes = rank_.process->memory().read(tensor.range);
    float count = 0;
    std::memcpy(&count, bytes.data(), sizeof count);
    for (const auto& write : history_.writes_to(tensor.range)) {
      if (write.op <= rank_.moment) continue;
      if (write.phase != Phase::kOptimizer || write.is_by_device) return std::nullopt;
      --count;
    }
    std::memcpy(bytes.data(), &count, sizeof count);
    return bytes;
  }

  RankState& rank_;
  const JobHistory& history_;
  const TrainingStep& marks_;
  std::vector<MemoryRange> created_;
  int64_t room_ = kMostBytesRolledBack;
};

TrainingState ask_for_state(ProcessLink& link, int64_t finished_steps) {
  const Descriptor request = memory_file("torchrepro-request");
  const std::string text = std::to_string(finished_steps);
  write_fully(request.get(), std::as_bytes(std::span(text)));
  return parse_training_state(
      link.ask_python(protocol::Request::Kind::kTrainingState, request).value_or(""));
}

bool lacks_ops(const JobHistory& history, const journal::Header& header, const TrainingStep& marks,
               bool is_dead) {
  // Ops that were dropped after a device had died cannot have run on it.
  return header.has_unrecorded_update || history.has_gap_after(marks.ended_after, !is_dead) ||
         (!is_dead && header.ops_dropped != marks.ops_dropped) ||
         marks.update_began_after < history.first_op() - 1;
}

StepEvidence gather_evidence(RankState& rank, const journal::Header& header,
                             const JobHistory& history, const TrainingStep& marks,
                             Boundary::Sign boundary) {
  const DeviceStatus& devices = rank.process->devices();
  StepEvidence evidence{
      .lacks_ops = lacks_ops(history, header, marks, devices.is_dead()),
      .may_be_inside_update = may_be_inside_update(history, marks, devices.is_idle),
      .sees_all_updates = rank.state.has_stock_optimizers,
      .wrote_weights_between_steps = marks.weights_edited_by < history.first_op(),
      .may_have_wild_write = devices.is_dead() && !is_device_assert(devices.error),
      .optimizer_problem = rank.state.optimizer_problem};
  const auto is_between_steps = [&](const JobHistory::Write& write) {
    return marks.ended_after < write.op && write.op <= rank.moment;
  };
  RollBack roll_back(rank, history, marks);
  for (StateFile& file : rank.state.files) {
    for (StateTensor& tensor : file.tensors) {
      const StepEvidence::ChangedTensor named{tensor.name, tensor.role};
      if (!roll_back.apply(tensor)) {
        evidence.changed.push_back(named);
      } else if (std::ranges::any_of(history.writes_to(tensor.range), is_between_steps)) {
        evidence.wrote_weights_between_steps |= tensor.role == TensorRole::kTrained;
        if (boundary == Boundary::Sign::kOp) evidence.written_at_boundary.push_back(named);
      } else if (boundary == Boundary::Sign::kNone) {
        evidence.awaiting_update.push_back(named);
      }
    }
  }
  return evidence;
}

}  // namespace

const JobHistory::Step* last_finished_step(const JobHistory& history) {
  const auto& steps = history.steps();
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (has_device_finished(history, step->marks)) return &*step;
  }
  return nullptr;
}

RankState read_rank_state(LiveProcess& process, const journal::Header& header,
                          const JobHistory& history, const JobHistory::Step& step) {
  const Boundary boundary = boundary_after(history, step.marks);
  RankState rank{.process = &process,
                 .finished_steps = step.marks.finished,
                 .moment = boundary.last_op,
                 .state = ask_for_state(process.link(), step.marks.finished)};
  debug_log("the devices have finished {} steps, which end with op {}", rank.finished_steps,
            rank.moment);
  const Soundness soundness =
      judge_soundness(gather_evidence(rank, header, history, step.marks, boundary.sign));
  if (!soundness.refusal.empty()) throw RescueRefused(soundness.refusal);
  TrainingState& state = rank.state;
  if (!soundness.keeps_optimizer) state.drop(StateFile::Part::kOptimizer);
  if (!soundness.keeps_scaler) state.drop(StateFile::Part::kScaler);
  state.caveats.insert(state.caveats.end(), soundness.caveats.begin(), soundness.caveats.end());
  return rank;
}

void require_unchanged(const RankState& rank) {
  LiveProcess& process = *rank.process;
  const DeviceStatus& devices = process.devices();
  if (process.state() != LiveProcess::State::kRunning && (devices.is_idle || devices.is_dead()))
    return;
  const JobHistory history = process.read_history_again();
  const JobHistory::Step* step = last_finished_step(history);
  bool is_unchanged = step != nullptr && step->marks.finished == rank.finished_steps &&
                      (rank.state.has_stock_optimizers ||
                       !may_be_inside_update(history, step->marks, devices.is_idle));
  for (const StateFile& file : rank.state.files) {
    for (const StateTensor& tensor : file.tensors) {
      if (!tensor.bytes && tensor.range.size > 0 &&
          (tensor.role == TensorRole::kTrained || tensor.role == TensorRole::kOptimizer)) {
        is_unchanged = is_unchanged && history.is_as_at(rank.moment, tensor.range);
      }
    }
  }
  if (!is_unchanged) throw RescueRefused("the job went on training while its state was being read");
}

}  // namespace torchrepro::collector
