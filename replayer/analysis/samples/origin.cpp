#include "replayer/analysis/samples/origin.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/debug_log.h"
#include "pytorch/ops/lookups.h"
#include "replayer/analysis/samples/element_sources.h"
#include "replayer/analysis/samples/row_replacement.h"
#include "replayer/analysis/samples/sample_evidence.h"
#include "replayer/analysis/serialization.h"
#include "replayer/engine/enter_mode.h"

namespace torchrepro {

namespace {

using analysis::BadTensor;
using analysis::Elements;

constexpr int64_t kMostFollowed = 1 << 20;
constexpr int kMostOps = 2000;
constexpr double kSecondsForReplacingRows = 60;

// Replays up to the bad tensor, and keeps the values that BackwardWalk needs.
class History final : public replayer::Observer {
 public:
  History(const Capture& capture, const ReplayOptions& options, Depth depth, const BadTensor& bad,
          c10::Device target)
      : capture_(capture), finder_(capture), interpreter_(capture, options, depth, target, *this) {
    replay_to(bad, interpreter_);
  }

  analysis::SourceFinder& finder() { return finder_; }
  replayer::Memory& memory() { return interpreter_.memory(); }

  // Returns true if a snapshot of the storage, taken just before this op, differs from what the
  // earlier ops wrote.
  [[nodiscard]] bool has_diverged(size_t op, uint32_t storage) const {
    return diverged_.contains({op, storage});
  }

  // Returns an element of a batch's tensor. Values are kept only for tensors to which the collator
  // added values.
  [[nodiscard]] std::optional<double> value_in(const BatchTensor& tensor,
                                               const Shape& position) const {
    const auto found = collated_.find(&tensor);
    if (found == collated_.end() || !found->second.defined()) return std::nullopt;
    const View layout = contiguous_view(0, DType::kUInt8, tensor.view.sizes);
    return found->second.const_data_ptr<double>()[address_of(layout, position)];
  }

 private:
  void diverged(size_t op, const View& view) override { diverged_.emplace(op, view.storage); }
  void starting(size_t op) override { finder_.observe(op, memory()); }

  // A batch's tensor is saved when an op first reads it, which may be later than the op that
  // carries its batch tag.
  void loaded(size_t op) override {
    for (const auto& tensor : capture_.ops[op].batch) {
      if (!tensor.collator.padding.empty() || !tensor.collator.inserted.empty())
        collated_.try_emplace(&tensor);
    }
    for (const auto& [kind, view, bytes] : capture_.ops[op].snapshots) {
      if (kind == SnapshotKind::kDerived || bytes.empty()) continue;
      for (auto& [tensor, values] : collated_) {
        if (tensor->view.storage == view.storage && extent(tensor->view).overlaps(extent(view)))
          values = memory()
                       .tensor(tensor->view)
                       .to(at::kCPU, at::kDouble, false, /*copy=*/true)
                       .contiguous();
      }
    }
  }

  const Capture& capture_;
  analysis::SourceFinder finder_;
  std::set<std::pair<size_t, uint32_t>> diverged_;
  std::map<const BatchTensor*, at::Tensor> collated_;
  replayer::Interpreter interpreter_;
};

// Removes the elements that lie in the view from `elements`, and returns their positions in the
// view.
std::vector<Shape> take_within(Elements& elements, const View& view) {
  std::vector<Shape> positions;
  if (view.storage != elements.storage) return positions;
  std::erase_if(elements.addresses, [&](int64_t address) {
    auto position = position_at(view, address);
    if (position) positions.push_back(std::move(*position));
    return position.has_value();
  });
  return positions;
}

// Follows a set of elements backwards through the trace, and collects the origins that it reaches.
class BackwardWalk {
 public:
  BackwardWalk(const Capture& capture, History& history, int64_t step)
      : capture_(capture), history_(history), step_(step), evidence_(step) {}

  Origin run(Elements elements) && {
    follow(std::move(elements));
    // A value that combines a sample with a weight or a constant still counts as coming from the
    // batch. A value with an unknown or mixed part does not.
    if (kinds_.contains(Origin::Kind::kComputed)) {
      origin_.kind = Origin::Kind::kComputed;
    } else if (!kinds_.contains(Origin::Kind::kUnknown) && !kinds_.empty()) {
      origin_.kind = *kinds_.begin();
    }
    if (origin_.kind == Origin::Kind::kBatch) evidence_.fill_in(origin_);
    auto& ops = origin_.changed_by;
    std::ranges::sort(ops, std::greater<>());
    ops.erase(std::ranges::unique(ops).begin(), ops.end());
    return std::move(origin_);
  }

 private:
  void follow(Elements elements) {
    for (size_t index = std::min(elements.before + 1, capture_.ops.size());
         index-- > 0 && !elements.addresses.empty();) {
      const Op& op = capture_.ops[index];
      // How earlier steps trained a weight does not explain this step's value.
      if (op.step < step_ && capture_.storages[elements.storage].weight) break;
      if (index < elements.before) {
        for_each_write(capture_, op, [&](const View& view) { follow_back(index, view, elements); });
      }
      for (const auto& tensor : op.batch) {
        for (const auto& position : take_within(elements, tensor.view)) {
          kinds_.insert(Origin::Kind::kBatch);
          evidence_.add(tensor, position, history_.value_in(tensor, position));
        }
      }
      if (!elements.addresses.empty() && history_.has_diverged(index, elements.storage)) {
        origin_.unrecorded_write = true;
        return void(kinds_.insert(Origin::Kind::kUnknown));
      }
    }
    if (elements.addresses.empty()) return;
    kinds_.insert(capture_.storages[elements.storage].weight ? Origin::Kind::kWeight
                                                             : Origin::Kind::kInput);
  }

  void follow_back(size_t index, const View& output, Elements& elements) {
    const auto positions = take_within(elements, output);
    if (positions.empty()) return;
    // Code that was not recorded filled this allocation, as torch.tensor() does.
    if (operator_of(capture_, capture_.ops[index]).effect == Effect::kAllocate) {
      return void(kinds_.insert(Origin::Kind::kInput));
    }
    auto sources = ++ops_followed_ <= kMostOps
                       ? history_.finder().follow_back(index, output, positions)
                       : std::nullopt;
    if (!sources || sources->computed || sources->constant) origin_.changed_by.push_back(index);
    if (!sources) return void(kinds_.insert(Origin::Kind::kComputed));
    if (sources->constant) kinds_.insert(Origin::Kind::kConstant);
    if (!origin_.lookup && !sources->inputs.empty()) note_lookup(index, sources->inputs[0]);
    for (auto& source : sources->inputs) follow(std::move(source));
  }

  void note_lookup(size_t index, const Elements& source) {
    const Op& op = capture_.ops[index];
    for (const View& table : reads_of(capture_, op)) {
      if (table.storage != source.storage || !ops::lookup_in(capture_, op, table)) continue;
      if (auto position = position_at(table, source.addresses.at(0)))
        origin_.lookup = {index, std::move(*position)};
    }
  }

  const Capture& capture_;
  History& history_;
  int64_t step_;
  Origin origin_;
  std::set<Origin::Kind> kinds_;
  analysis::SampleEvidence evidence_;
  int ops_followed_ = 0;
};

// Returns nullopt if a replay of this depth does not compute the values that the search needs.
std::optional<Origin> find_here(const Capture& capture, const BadTensor& bad,
                                const ReplayOptions& options, Depth depth, bool last_try) {
  History history(capture, options, depth, bad, replayer::enter_mode(capture, options).value());
  const View& view = bad.view;
  const auto follow = [&](std::vector<int64_t> addresses) {
    return BackwardWalk(capture, history, capture.ops[bad.op].step)
        .run({bad.op + (bad.is_output ? 1 : 0), view.storage, std::move(addresses)});
  };
  Origin origin = follow({address_of(view, bad.position)});
  if (!bad.has_one_bad_element) {
    if (!is_known(history.memory().certainty(view))) return std::nullopt;
    const auto found =
        bad.bad_elements_in(history.memory().tensor(view)).flatten().nonzero().cpu().contiguous();
    std::vector all(found.const_data_ptr<int64_t>(),
                    found.const_data_ptr<int64_t>() + found.numel());
    for (auto& element : all) element = address_of(view, unravel(element, view.sizes));
    Origin of_all = found.numel() <= kMostFollowed ? follow(std::move(all)) : Origin();
    origin.samples = std::move(of_all.samples);
    origin.by_length = of_all.by_length;
    if (origin.samples && of_all.loader != origin.loader) origin.loader = 0;
  }
  return history.finder().lacked_values() && !last_try ? std::nullopt : std::optional(origin);
}

}  // namespace

Origin find_origin(const Capture& capture, const Failed& failure, const ReplayOptions& options,
                   Depth depth) {
  const auto bad = analysis::bad_tensor_of(capture, failure);
  if (!bad) return {};
  std::optional<Origin> origin;
  for (const Depth tried : {Depth::kDataMovementOnly, Depth::kKnown}) {
    if (origin || tried > depth) break;
    const bool last_try = tried == std::min(depth, Depth::kKnown);
    origin = sandbox::result_of_child<Origin>(options.timeout, [&] {
      return find_here(capture, *bad,
                       tried == Depth::kKnown ? options : options.in_mode(Mode::kCpu), tried,
                       last_try);
    });
  }
  if (!origin) {
    debug_log("the bad value could not be followed backwards");
    return {};
  }
  require_ops_of(capture, origin->changed_by);
  if (origin->lookup) require_ops_of(capture, std::vector{origin->lookup->op});
  if (origin->edit_frame > capture.frames.size()) origin->edit_frame = 0;
  if (origin->loader > capture.loaders.size()) origin->loader = 0;
  // An optimizer's inputs are sums over the whole batch, so no experiment is made for its ops.
  if (origin->kind == Origin::Kind::kComputed && depth > Depth::kDataMovementOnly &&
      capture.ops[bad->op].phase != Phase::kOptimizer) {
    origin->samples = sandbox::result_of_child<std::vector<int64_t>>(
        std::min(options.timeout, kSecondsForReplacingRows), [&] {
          return find_samples_by_replacing_rows(capture, *bad,
                                                replayer::enter_mode(capture, options).value());
        });
  }
  debug_log("followed the bad value backwards: changed by ops {}, from samples {}",
            origin->changed_by, origin->samples.value_or(Shape()));
  return *origin;
}

}  // namespace torchrepro
