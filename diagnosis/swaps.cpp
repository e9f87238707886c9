#include "diagnosis/swaps.h"

#include <algorithm>
#include <set>

namespace torchrepro::diagnosis {
namespace {

using Samples = std::set<int64_t>;

// More than these is a fault of the model or of all the data, and each costs several replays.
constexpr size_t kMostCulprits = 8;

// The tensors of the step's batches that the suspect may depend on.
std::vector<BatchTensor> batch_tensors_behind(const Capture& capture, const Suspect& suspect) {
  std::set<uint32_t> read;
  for (const size_t index : replayer::ancestry_of(capture, suspect.op)) {
    for_each_read(capture, capture.ops[index],
                  [&](const View& view) { read.insert(view.storage); });
  }
  std::vector<BatchTensor> tensors;
  for (const Op& op : std::span(capture.ops).first(suspect.op + 1)) {
    for (const auto& tensor : op.batch) {
      if (op.step == capture.ops[suspect.op].step && read.contains(tensor.view.storage))
        tensors.push_back(tensor);
    }
  }
  return tensors;
}

void swap_rows(const BatchTensor& tensor, const Samples& swapped, int64_t donor,
               replayer::Memory& memory) {
  const auto from = std::ranges::find(tensor.samples, donor) - tensor.samples.begin();
  if (from == std::ssize(tensor.samples) || tensor.dim < 0) return;
  const auto values = memory.tensor(tensor.view);
  for (int64_t row = 0; row < std::ssize(tensor.samples); ++row) {
    if (row != from && swapped.contains(tensor.samples[row])) {
      values.select(tensor.dim, row).copy_(values.select(tensor.dim, from));
    }
  }
}

// Experiments on the samples of one batch.
class Experiment {
 public:
  Experiment(const Capture& capture, const Suspect& suspect,
             const std::vector<BatchTensor>& tensors, const Samples& batch, bool donor_from_end)
      : capture_(capture),
        suspect_(suspect),
        tensors_(tensors),
        batch_(batch),
        donor_from_end_(donor_from_end) {}

  std::optional<Samples> find_culprits() {
    const auto at_first = offending_without({});
    Samples culprits;
    for (auto left = at_first; left.any().item<bool>();) {
      if (culprits.size() == std::min(kMostCulprits, batch_.size() - 1)) return std::nullopt;
      const auto element = left.to(at::kByte).argmax().item<int64_t>();
      culprits.insert(likeliest(culprits, element));
      left = offending_without(culprits);
      if (left[element].item<bool>()) return std::nullopt;
    }
    // Two donors, so that neither one's own part goes untested.
    const auto others = all_but(culprits);
    const auto stays_with = [&](int64_t donor) {
      return offending_with({others.begin(), others.end()}, donor).equal(at_first);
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

  // Halves the batch down to the sample whose data the element needs to be bad.
  int64_t likeliest(const Samples& culprits, int64_t element) {
    const auto rest = all_but(culprits);
    std::span<const int64_t> candidates = rest;
    while (candidates.size() > 1) {
      const auto half = candidates.first(candidates.size() / 2);
      Samples swapped = culprits;
      swapped.insert(half.begin(), half.end());
      candidates =
          offending_without(swapped)[element].item<bool>() ? candidates.subspan(half.size()) : half;
    }
    return candidates[0];
  }

  at::Tensor offending_without(const Samples& swapped) {
    const auto kept = all_but(swapped);
    return offending_with(swapped, donor_from_end_ ? kept.back() : kept.front());
  }

  // Flat. Saved values of the suspect are ignored where they can be computed.
  at::Tensor offending_with(const Samples& swapped, int64_t donor) {
    replayer::Progress progress;
    replayer::Machine machine(capture_, {.recompute = true}, Depth::kKnown, c10::kCPU, progress);
    replay_to(suspect_, machine, {}, [&](size_t index) {
      for (const auto& snapshot : capture_.ops[index].snapshots) {
        for (const auto& tensor : tensors_) {
          if (tensor.view.storage == snapshot.view.storage)
            swap_rows(tensor, swapped, donor, machine.memory());
        }
      }
    });
    if (!is_known(machine.memory().certainty(suspect_.view)))
      throw std::runtime_error("the values are unknown");
    return suspect_.offending(machine.memory().tensor(suspect_.view)).flatten();
  }

  const Capture& capture_;
  const Suspect& suspect_;
  const std::vector<BatchTensor>& tensors_;
  const Samples& batch_;
  bool donor_from_end_;
};

}  // namespace

std::optional<std::vector<int64_t>> find_samples_by_swapping(const Capture& capture,
                                                             const Suspect& suspect) {
  const auto tensors = batch_tensors_behind(capture, suspect);
  std::vector<Samples> batches;  // The latest first.
  for (auto tensor = tensors.rbegin(); tensor != tensors.rend(); ++tensor) {
    const Samples batch(tensor->samples.begin(), tensor->samples.end());
    // A tensor whose rows cannot be swapped may be the true cause.
    if (batch.empty() || batch.contains(BatchTensor::kUnknownSample)) return std::nullopt;
    if (std::ranges::find(batches, batch) == batches.end()) batches.push_back(batch);
  }
  for (const Samples& batch : batches) {
    if (batch.size() < 2) return std::nullopt;
    // The donor may be a bad sample too.
    for (const bool donor_from_end : {false, true}) {
      if (const auto culprits =
              Experiment(capture, suspect, tensors, batch, donor_from_end).find_culprits()) {
        return std::vector(culprits->begin(), culprits->end());
      }
    }
  }
  return std::nullopt;
}

}  // namespace torchrepro::diagnosis
