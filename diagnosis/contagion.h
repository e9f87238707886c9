#pragma once

#include <map>

#include "replayer/machine.h"
#include "replayer/non_finite.h"

namespace torchrepro::diagnosis {

// One NaN or inf.
struct Element {
  View view;
  Shape position;
  double value;
};

// Replays the ops that lead to one op, and keeps the inputs of those that met a NaN or an inf. It
// can then run such an op again with some of those healed, to see which of them mattered.
class Contagion {
 public:
  enum class End : uint8_t {
    kBornHere,
    kUnsaved,      // The op's inputs are unknown.
    kNotRepeated,  // The element comes out finite in this replay.
  };

  Contagion(const Capture& capture, size_t last, const ReplayOptions& options, c10::Device target,
            replayer::Weights weights);

  // As the last op finds it: the element at `position`, or else the worst. Nothing if that is
  // finite or unknown. Ask before any other call.
  std::optional<Element> element_of(const View& view, const std::optional<Shape>& position);

  // An element of the op's inputs without which its output would have been finite.
  std::variant<Element, End> cause_of(size_t op, const Element& output);

  // How many elements of the tensor are of the same kind. 0 if that is not known.
  int64_t count_in_output(size_t op, const Element& output);
  int64_t count_in_input(size_t op, const Element& input);

  const replayer::Inputs& inputs_of(size_t op) { return inputs_[op]; }
  [[nodiscard]] int64_t ops_replayed() const { return progress_.replayed; }
  [[nodiscard]] Certainty certainty_of(size_t op) const { return seen_[op].inputs; }
  [[nodiscard]] bool changed_from_outside(size_t op, uint32_t storage) const {
    return machine_.changed_from_outside(op, storage);
  }

 private:
  struct Seen {
    Certainty inputs = Certainty::kMissing;
    bool ran = false;
  };

  // The elements of one input that are NaN, or inf, or -inf, by their row-major indices.
  struct Suspects {
    size_t input;
    at::Tensor indices;
  };

  void observe(size_t op);
  std::vector<Suspects> suspects_of(size_t op);
  at::Tensor run_with(size_t op, const View& output, const std::vector<Suspects>& suspects,
                      int64_t kept);
  Element suspect_at(size_t op, const std::vector<Suspects>& suspects, int64_t place);
  std::variant<Element, End> likely_cause(size_t op, const Element& output);

  const Capture& capture_;
  replayer::Progress progress_;
  replayer::Machine machine_;
  std::vector<Seen> seen_;
  std::map<size_t, replayer::Inputs> inputs_;
};

}  // namespace torchrepro::diagnosis
