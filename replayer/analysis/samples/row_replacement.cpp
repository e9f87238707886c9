#include "replayer/analysis/samples/row_replacement.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/debug_log.h"

namespace torchrepro::analysis {
namespace {

using Samples = std::set<int64_t>;

// More bad samples than this point to the model or to the whole dataset, and each sample costs
// several replays.
constexpr size_t kMostCulprits = 8;

// Returns the tensors of the step's batches that the bad tensor may depend on.
std::vector<BatchTensor> batch_tensors_behind(const Capture& capture, const BadTensor& bad) {
  const auto read = replayer::storages_behind(capture, bad.op);
  std::vector<BatchTensor> tensors;
  for (const Op& op : std::span(capture.ops).first(bad.op + 1)) {
    for (const auto& tensor : op.batch) {
      if (op.step == capture.ops[bad.op].step && read.contains(tensor.view.storage))
        tensors.push_back(tensor);
    }
  }
  return tensors;
}

// Overwrites the rows of the `replaced` samples with the donor's row, each time a batch's tensor is
// loaded.
class RowReplacer final : public replayer::Observer {
 public:
  RowReplacer(const Capture& capture, const std::vector<BatchTensor>& tensors,
              const Samples& replaced, int64_t donor, c10::Device target)
      : capture_(capture),
        tensors_(tensors),
        replaced_(replaced),
        donor_(donor),
        interpreter_(capture,
                     {.mode = target.is_cpu() ? Mode::kCpu : Mode::kGpu, .recompute = true},
                     Depth::kKnown, target, *this) {}

  // Replays, and returns a flat mask of the bad elements. The replay ignores saved values wherever
  // it can compute them.
  at::Tensor bad_elements(const BadTensor& bad) {
    replay_to(bad, interpreter_);
    if (!is_known(interpreter_.memory().certainty(bad.view)))
      throw std::runtime_error("the values are unknown");
    return bad.bad_elements_in(interpreter_.memory().tensor(bad.view)).flatten();
  }

  // Returns the samples whose rows held one of the collator's padding values.
  [[nodiscard]] const Samples& padded() const { return padded_; }

 private:
  void loaded(size_t op) override {
    for (const auto& snapshot : capture_.ops[op].snapshots) {
      for (const auto& tensor : tensors_) {
        if (tensor.view.storage == snapshot.view.storage && tensor.dim >= 0) replace_rows(tensor);
      }
    }
  }

  void replace_rows(const BatchTensor& tensor) {
    const auto from = std::ranges::find(tensor.samples, donor_) - tensor.samples.begin();
    if (from == std::ssize(tensor.samples)) return;
    const auto values = interpreter_.memory().tensor(tensor.view);
    for (int64_t row = 0; row < std::ssize(tensor.samples); ++row) {
      const auto held = values.select(tensor.dim, row);
      for (const double padding : tensor.collator.padding) {
        if ((std::isnan(padding) ? held.isnan() : held.eq(padding)).any().item<bool>())
          padded_.insert(tensor.samples[row]);
      }
      if (row != from && replaced_.contains(tensor.samples[row]))
        held.copy_(values.select(tensor.dim, from));
    }
  }

  const Capture& capture_;
  const std::vector<BatchTensor>& tensors_;
  const Samples& replaced_;
  int64_t donor_;
  Samples padded_;
  replayer::Interpreter interpreter_;
};

// Searches one batch for the samples that cause the bad elements.
class Experiment {
 public:
  Experiment(const Capture& capture, const BadTensor& bad, const std::vector<BatchTensor>& tensors,
             const Samples& batch, bool donor_from_end, c10::Device target)
      : capture_(capture),
        bad_(bad),
        tensors_(tensors),
        batch_(batch),
        donor_from_end_(donor_from_end),
        target_(target) {}

  std::optional<Samples> find_culprits() {
    const Samples none;
    RowReplacer unchanged(capture_, tensors_, none, *batch_.begin(), target_);
    const auto at_first = unchanged.bad_elements(bad_);
    Samples culprits;
    for (auto left = at_first; left.any().item<bool>();) {
      if (culprits.size() == std::min(kMostCulprits, batch_.size() - 1)) return std::nullopt;
      const auto element = left.to(at::kByte).argmax().item<int64_t>();
      culprits.insert(likeliest(culprits, element));
      debug_log("replacing the rows of {} samples, to see whether the bad values go",
                culprits.size());
      left = bad_without(culprits);
      if (left[element].item<bool>()) return std::nullopt;
    }
    // A longer donor also overwrites padding. If the culprits are exactly the padded samples, the
    // padding is the cause.
    if (culprits.size() > 1 && culprits == unchanged.padded()) return std::nullopt;
    // The control experiment uses two donors, because a donor's own row is never replaced.
    const auto others = all_but(culprits);
    const auto stays_with = [&](int64_t donor) {
      return bad_after_replacing({others.begin(), others.end()}, donor).equal(at_first);
    };
    if (culprits.empty() || !stays_with(others.front()) || !stays_with(others.back()))
      return std::nullopt;
    return culprits;
  }

 private:
  [[nodiscard]] std::vector<int64_t> all_but(const Samples& some) const {
    std::vector<int64_t> rest;
    std::ranges::set_difference(batch_, some, std::back_inserter(rest));
    return rest;
  }

  // Bisects the batch to find the sample whose data makes the element bad.
  int64_t likeliest(const Samples& culprits, int64_t element) {
    const auto rest = all_but(culprits);
    std::span<const int64_t> candidates = rest;
    while (candidates.size() > 1) {
      const auto half = candidates.first(candidates.size() / 2);
      Samples replaced = culprits;
      replaced.insert(half.begin(), half.end());
      candidates =
          bad_without(replaced)[element].item<bool>() ? candidates.subspan(half.size()) : half;
    }
    return candidates[0];
  }

  at::Tensor bad_without(const Samples& replaced) {
    const auto kept = all_but(replaced);
    return bad_after_replacing(replaced, donor_from_end_ ? kept.back() : kept.front());
  }

  at::Tensor bad_after_replacing(const Samples& replaced, int64_t donor) {
    return RowReplacer(capture_, tensors_, replaced, donor, target_).bad_elements(bad_);
  }

  const Capture& capture_;
  const BadTensor& bad_;
  const std::vector<BatchTensor>& tensors_;
  const Samples& batch_;
  bool donor_from_end_;
  c10::Device target_;
};

// Calls `visit` with each batch's tensor that is saved whole, and with the snapshot that holds it.
template <typename Trace, typename Visit>
void for_each_saved_batch_tensor(Trace& capture, const Visit& visit) {
  std::map<uint32_t, const BatchTensor*> latest;
  for (auto& op : capture.ops) {
    for (const BatchTensor& tensor : op.batch) latest[tensor.view.storage] = &tensor;
    for (auto& snapshot : op.snapshots) {
      const auto found = latest.find(snapshot.view.storage);
      if (found != latest.end() && !snapshot.bytes.empty()) visit(*found->second, snapshot);
    }
  }
}

// A batch of one sample has no other row. So the sample's data is replaced by that of another batch
// with the same shapes, under the same weights. Returns whether the bad elements then go.
bool goes_with_other_batch(const Capture& capture, const BadTensor& bad, int64_t sample,
                           c10::Device target) {
  const std::vector<int64_t> own = {sample};
  using Field = std::tuple<uint32_t, std::string, Shape, DType, int64_t>;
  const auto field_of = [](const BatchTensor& tensor, const Snapshot& snapshot) {
    return Field{tensor.loader, tensor.field, snapshot.view.sizes, snapshot.view.dtype,
                 snapshot.bytes.size()};
  };
  std::map<int64_t, std::map<Field, Blob>> donors;  // The key is the batch's number.
  for_each_saved_batch_tensor(capture, [&](const BatchTensor& tensor, const Snapshot& snapshot) {
    if (tensor.samples != own) donors[tensor.batch][field_of(tensor, snapshot)] = snapshot.bytes;
  });
  const auto has_bad_elements = [&](const Capture& trace) {
    return RowReplacer(trace, {}, {}, sample, target).bad_elements(bad).any().item<bool>();
  };
  for (const auto& [batch, fields] : donors) {
    Capture changed = capture;
    bool fits = true;
    for_each_saved_batch_tensor(changed, [&](const BatchTensor& tensor, Snapshot& snapshot) {
      if (tensor.samples != own) return;
      const auto found = fields.find(field_of(tensor, snapshot));
      fits = fits && found != fields.end();
      if (fits) snapshot.bytes = found->second;
    });
    if (fits) return !has_bad_elements(changed) && has_bad_elements(capture);
  }
  return false;
}

}  // namespace

std::optional<std::vector<int64_t>> find_samples_by_replacing_rows(const Capture& capture,
                                                                   const BadTensor& bad,
                                                                   c10::Device target) {
  const auto tensors = batch_tensors_behind(capture, bad);
  std::vector<Samples> batches;  // Ordered with the latest batch first.
  for (auto tensor = tensors.rbegin(); tensor != tensors.rend(); ++tensor) {
    const Samples batch(tensor->samples.begin(), tensor->samples.end());
    // A tensor whose rows cannot be replaced may be the true cause.
    if (batch.empty() || batch.contains(BatchTensor::kUnknownSample) ||
        tensor->edit != BatchTensor::Edit::kNone) {
      return std::nullopt;
    }
    if (std::ranges::find(batches, batch) == batches.end()) batches.push_back(batch);
  }
  for (const Samples& batch : batches) {
    if (batch.size() == 1) {
      if (goes_with_other_batch(capture, bad, *batch.begin(), target))
        return std::vector{*batch.begin()};
      continue;
    }
    // The first donor may be a bad sample itself, so a second donor is tried.
    for (const bool donor_from_end : {false, true}) {
      if (const auto culprits =
              Experiment(capture, bad, tensors, batch, donor_from_end, target).find_culprits()) {
        return std::vector(culprits->begin(), culprits->end());
      }
    }
  }
  return std::nullopt;
}

}  // namespace torchrepro::analysis
