#pragma once

#include "formats/cause.h"
#include "recorder/journal/journal_header.h"

// What a recorded process knows about the cause of a failure, beyond its journal's records. The
// process writes the clues into the journal's header, and recorder/collector/causes/ turns them
// into a Cause. Frames, storages and autograd nodes have the journal's numbers.
namespace torchrepro::journal {

struct AutogradClue {
  TrainingError error = TrainingError::kNone;
  uint64_t node = 0;     // The node that could not read its saved tensor, or 0.
  uint64_t storage = 0;  // The storage of that tensor, or of the loss that has no gradient.
  // For a second backward pass, the nodes from `node` towards the loss. The flag marks the node of
  // an in-place op on a view, which autograd makes after the op has run.
  std::vector<std::pair<uint64_t, bool>> path_to_loss;
};

struct Clues {
  // Candidates, each complete as far as the process can tell: an OutOfMemory for each device, and
  // at most one cause of each other kind.
  std::vector<Cause> causes;
  AutogradClue autograd;
  std::vector<uint64_t> reducer_storages;  // One for each of ReducerError::parameters, or 0.

  // Replaces all causes of this kind.
  template <typename Kind>
  void replace(const std::vector<Kind>& others) {
    std::erase_if(causes, [](const Cause& cause) { return std::holds_alternative<Kind>(cause); });
    causes.insert(causes.end(), others.begin(), others.end());
  }

  // Returns the first cause of this kind, or an empty one.
  template <typename Kind>
  [[nodiscard]] Kind first() const {
    for (const Cause& cause : causes) {
      if (const auto* found = std::get_if<Kind>(&cause)) return *found;
    }
    return {};
  }
};

void write_clues(Header& header, const Clues& clues);

// `translate_frame` gives each frame's number in the capture. Returns no clues if the process is
// just writing them.
Clues read_clues(const Header& header, const std::function<uint32_t(uint32_t)>& translate_frame);

}  // namespace torchrepro::journal
