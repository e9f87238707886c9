#include "diagnosis/origin.h"

#include <algorithm>
#include <set>

#include "diagnosis/swaps.h"
#include "diagnosis/trail.h"
#include "replayer/replay_wire.h"

namespace torchrepro {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Origin, kind, changed_by, row, position, samples)

namespace {

using diagnosis::Lead;
using Kind = Origin::Kind;

constexpr int64_t kMostElements = 1 << 20;
constexpr int kMostOps = 2000;
constexpr double kSecondsForSwapping = 60;

// Takes out of the lead the elements that lie in the view, and returns their positions in it.
std::vector<Shape> take_within(Lead& lead, const View& view) {
  std::vector<Shape> positions;
  if (view.storage != lead.storage) return positions;
  std::erase_if(lead.addresses, [&](int64_t address) {
    auto position = position_at(view, address);
    if (position) positions.push_back(std::move(*position));
    return position.has_value();
  });
  return positions;
}

// Walks the trace backwards from a set of elements, and gathers where they end.
class Tracer {
 public:
  Tracer(const Capture& capture, const replayer::Machine& machine, diagnosis::Trail& trail,
         int64_t step)
      : capture_(capture), machine_(machine), trail_(trail), step_(step) {}

  Origin trace(Lead lead) && {
    follow(std::move(lead));
    // A weight or a constant may be mixed into a sample's value. An unknown part may not.
    if (kinds_.contains(Kind::kComputed)) {
      origin_.kind = Kind::kComputed;
    } else if (!kinds_.contains(Kind::kUnknown) && !kinds_.empty()) {
      origin_.kind = *kinds_.begin();
    }
    if (origin_.kind == Kind::kBatch && !samples_.contains(BatchTensor::kUnknownSample)) {
      origin_.samples.emplace(samples_.begin(), samples_.end());
    }
    auto& ops = origin_.changed_by;
    std::ranges::sort(ops, std::greater<>());
    ops.erase(std::ranges::unique(ops).begin(), ops.end());
    if (rows_.size() == 1) origin_.row = *rows_.begin();
    return std::move(origin_);
  }

 private:
  void follow(Lead lead) {
    for (size_t index = std::min(lead.before + 1, capture_.ops.size());
         index-- > 0 && !lead.addresses.empty();) {
      const Op& op = capture_.ops[index];
      // How earlier steps trained a weight is no part of this one's story.
      if (op.step < step_ && capture_.storages[lead.storage].weight) break;
      if (index < lead.before) {
        for_each_write(capture_, op, [&](const View& view) { step_back(index, view, lead); });
      }
      for (const auto& tensor : op.batch) note_batch(tensor, take_within(lead, tensor.view));
      if (!lead.addresses.empty() && machine_.changed_from_outside(index, lead.storage)) {
        return void(kinds_.insert(Kind::kUnknown));
      }
    }
    if (lead.addresses.empty()) return;
    kinds_.insert(capture_.storages[lead.storage].weight ? Kind::kWeight : Kind::kInput);
  }

  void step_back(size_t index, const View& output, Lead& lead) {
    const auto positions = take_within(lead, output);
    if (positions.empty()) return;
    // Filled from outside, as torch.tensor() does.
    if (operator_of(capture_, capture_.ops[index]).effect == Effect::kAllocate) {
      return void(kinds_.insert(Kind::kInput));
    }
    auto sources =
        ++ops_followed_ <= kMostOps ? trail_.step_back(index, output, positions) : std::nullopt;
    if (!sources || sources->computed || sources->constant) origin_.changed_by.push_back(index);
    if (!sources) return void(kinds_.insert(Kind::kComputed));
    if (sources->constant) kinds_.insert(Kind::kConstant);
    for (auto& source : sources->leads) follow(std::move(source));
  }

  void note_batch(const BatchTensor& tensor, const std::vector<Shape>& positions) {
    for (const auto& position : positions) {
      if (kinds_.insert(Kind::kBatch).second) origin_.position = position;
      const int64_t row = tensor.dim < 0 ? 0 : position[tensor.dim];
      // Rows that share their memory cannot be told apart.
      const bool certain =
          !tensor.samples.empty() &&
          (tensor.dim < 0 || tensor.samples.size() == 1 || tensor.view.strides[tensor.dim] != 0);
      samples_.insert(certain ? tensor.samples[row] : BatchTensor::kUnknownSample);
      if (certain && tensor.dim >= 0) rows_.insert(row);
    }
  }

  const Capture& capture_;
  const replayer::Machine& machine_;
  diagnosis::Trail& trail_;
  int64_t step_;
  Origin origin_;
  std::set<Kind> kinds_;
  std::set<int64_t> samples_;
  std::set<int64_t> rows_;
  int ops_followed_ = 0;
};

// Nothing if this depth does not give the values that it takes.
std::optional<Origin> find_here(const Capture& capture, const diagnosis::Suspect& suspect,
                                const ReplayOptions& options, Depth depth, bool last_try) {
  replayer::enter_mode(capture, options);
  replayer::Progress progress;
  replayer::Machine machine(capture, options, depth, c10::kCPU, progress);
  diagnosis::Trail trail(capture);
  replay_to(suspect, machine, [&](size_t index) { trail.observe(index, machine.memory()); });

  const View& view = suspect.view;
  const auto follow = [&](std::vector<int64_t> addresses) {
    return Tracer(capture, machine, trail, capture.ops[suspect.op].step)
        .trace({suspect.op + (suspect.is_output ? 1 : 0), view.storage, std::move(addresses)});
  };
  Origin origin = follow({address_of(view, suspect.position)});
  if (!suspect.alone) {
    if (!is_known(machine.memory().certainty(view))) return std::nullopt;
    const auto found =
        suspect.offending(machine.memory().tensor(view)).flatten().nonzero().contiguous();
    std::vector all(found.const_data_ptr<int64_t>(),
                    found.const_data_ptr<int64_t>() + found.numel());
    for (auto& element : all) element = address_of(view, unravel(element, view.sizes));
    origin.samples = found.numel() <= kMostElements ? follow(std::move(all)).samples : std::nullopt;
  }
  return trail.lacked_values() && !last_try ? std::nullopt : std::optional(origin);
}

}  // namespace

Origin find_origin(const Capture& capture, const Failed& failure, const ReplayOptions& options,
                   Depth depth) {
  const auto suspect = diagnosis::suspect_of(capture, failure);
  if (!suspect) return {};
  ReplayOptions on_cpu = options;
  on_cpu.mode = Mode::kCpu;
  std::optional<Origin> origin;
  for (const Depth tried : {Depth::kMoves, Depth::kKnown}) {
    if (origin || tried > depth) break;
    const bool last_try = tried == std::min(depth, Depth::kKnown);
    origin = sandbox::ask_child<Origin>(
        options.timeout, [&] { return find_here(capture, *suspect, on_cpu, tried, last_try); });
  }
  if (!origin) return {};
  require_ops_of(capture, origin->changed_by);
  // An optimizer works on sums over the whole batch.
  if (origin->kind == Kind::kComputed && depth > Depth::kMoves &&
      capture.ops[suspect->op].phase != Phase::kOptimizer) {
    origin->samples = sandbox::ask_child<std::vector<int64_t>>(
        std::min(options.timeout, kSecondsForSwapping), [&] {
          replayer::enter_mode(capture, on_cpu);
          return find_samples_by_swapping(capture, *suspect);
        });
  }
  return *origin;
}

}  // namespace torchrepro
