#pragma once

#include <map>
#include <set>

#include "replayer/analysis/nan/non_finite.h"
#include "replayer/engine/interpreter.h"

namespace torchrepro::analysis {

// One NaN or inf.
struct Element {
  View view;
  Shape position;
  double value;
};

// Replays the ops that lead to one op, and keeps the inputs of those that met a NaN or an inf. It
// can then run such an op again with some of those healed, to see which of them mattered.
// first_nan.cpp uses it in a child process.
//
// A NaN may spread through every tensor of a model. So only the inputs of the latest ops are kept.
// Before an op's inputs are dropped, the cause of its first bad element is found, since that is the
// element that a search nearly always asks about. For any other, the inputs are computed again.
// Every function throws std::bad_alloc if the replay's memory does not suffice.
class NanPropagation final : private replayer::Observer {
 public:
  enum class End : uint8_t {
    kProducedHere,
    kUnsaved,      // The op's inputs are unknown.
    kNotRepeated,  // The element comes out finite in this replay.
  };

  // `is_repeat` is for the replay that only computes dropped inputs again.
  NanPropagation(const Capture& capture, size_t last, const ReplayOptions& options,
                 c10::Device target, replayer::Weights weights, bool is_repeat = false);

  // As the last op finds it: the element at `position`, or else the worst. Nothing if that is
  // finite or unknown. Ask before any other call.
  std::optional<Element> element_of(const View& view, const std::optional<Shape>& position);

  // An element of the op's inputs without which its output would have been finite.
  std::variant<Element, End> cause_of(size_t op, const Element& output);

  // How many elements of the tensor are of the same kind. 0 if that is not known.
  int64_t count_in_output(size_t op, const Element& output);
  int64_t count_in_input(size_t op, const Element& input);

  // The result is valid until a function is called for another op.
  const Inputs& inputs_of(size_t op);
  [[nodiscard]] int64_t ops_replayed() const { return interpreter_.progress().replayed; }
  [[nodiscard]] Certainty certainty_of(size_t op) const { return seen_[op].inputs; }

  // Whether, just before this op, a storage turned out to differ from what the ops had left in it.
  [[nodiscard]] bool changed_from_outside(size_t op, uint32_t storage) const {
    return diverged_.contains({op, storage});
  }

 private:
  struct Seen {
    Certainty inputs = Certainty::kMissing;
    bool ran = false;
    bool met_non_finite = false;
    std::optional<Element> first_bad;  // Among its outputs.
    std::optional<std::variant<Element, End>> cause_of_first_bad;
  };

  // The elements of one input that are NaN, or inf, or -inf, by their row-major indices.
  struct Candidates {
    size_t input;
    at::Tensor indices;
  };

  void diverged(size_t op, const View& view) override { diverged_.emplace(op, view.storage); }
  void starting(size_t op) override;
  void ran(const replayer::Call& call, const torch::jit::Stack& /*results*/) override {
    finished(call.op);
  }
  void raised(const replayer::Call& call, const std::string& message) override;
  void skipped(const replayer::Call& call, replayer::Skip /*why*/,
               const std::string& /*detail*/) override {
    finished(call.op);
  }
  void finished(size_t op);
  void make_room_for(int64_t bytes);
  bool holds_non_finite(const View& view);
  std::vector<Candidates> candidates_of(size_t op);
  at::Tensor run_with(size_t op, const View& output, const std::vector<Candidates>& candidates,
                      int64_t kept);
  Element candidate_at(size_t op, const std::vector<Candidates>& candidates, int64_t place);
  std::variant<Element, End> likely_cause(size_t op, const Element& output);

  const Capture& capture_;
  ReplayOptions options_;
  c10::Device target_;
  replayer::Weights weights_;
  bool is_repeat_;
  replayer::Interpreter interpreter_;
  replayer::Interpreter trials_;  // Runs single ops again, in a memory of its own.
  std::vector<Seen> seen_;
  std::set<std::pair<size_t, uint32_t>> diverged_;
  Inputs pending_inputs_;  // Of the op that is running.
  bool pending_non_finite_ = false;
  std::map<size_t, Inputs> inputs_;
  int64_t kept_bytes_ = 0;
};

}  // namespace torchrepro::analysis
