#pragma once

#include <map>
#include <set>

#include "replayer/analysis/nan/non_finite.h"
#include "replayer/engine/interpreter.h"

namespace torchrepro::analysis {

// Locates one NaN or inf in a tensor.
struct Element {
  View view;
  Shape position;
  double value;
};

// Finds which input element made an op's output element a NaN or an inf. The constructor replays
// the ops that lead to `last`, and keeps the inputs of each op that writes such a value.
// An op can then be run again with some of those values replaced by a finite value, to see which
// values mattered. first_nan.cpp uses this class in a child process.
//
// A NaN may spread through every tensor of a model, so only the inputs of the latest ops are kept.
// Before an op's inputs are dropped, the cause of the op's first non-finite output is computed and
// cached, since a search nearly always asks about that element. For any other element, a new replay
// computes the inputs again.
//
// Every function throws std::bad_alloc if the replay runs out of memory.
class NanPropagation final : private replayer::Observer {
 public:
  // Says why an output element cannot be followed to an input element.
  enum class End : uint8_t {
    kProducedHere,
    kUnsaved,      // The op's inputs are unknown.
    kNotRepeated,  // The element comes out finite in this replay.
  };

  // `is_repeat` is true for the internal replay that only recomputes dropped inputs.
  NanPropagation(const Capture& capture, size_t last, const ReplayOptions& options,
                 c10::Device target, replayer::Weights weights, bool is_repeat = false);

  // Runs op `last` too, so that `element_of` sees its outputs.
  void run_last_op() { interpreter_.execute(interpreter_.progress().op); }

  // Returns the element at `position`, or without a position the worst element, as the view is just
  // before op `last`. Returns nullopt if the element is finite or unknown. Call it before any other
  // function.
  std::optional<Element> element_of(const View& view, const std::optional<Shape>& position);

  // Returns an input element without which the output element would have been finite, or the reason
  // why there is none.
  std::variant<Element, End> cause_of(size_t op, const Element& output);

  // These count the tensor's NaNs if the element is a NaN, and otherwise its infs. They return 0 if
  // the count is unknown.
  int64_t count_in_output(size_t op, const Element& output);
  int64_t count_in_input(size_t op, const Element& input);

  // Returns the inputs that the op had. The reference is valid until any function is called for
  // another op.
  const Inputs& inputs_of(size_t op);
  [[nodiscard]] int64_t ops_replayed() const { return interpreter_.progress().replayed; }
  [[nodiscard]] Certainty certainty_of(size_t op) const { return seen_[op].inputs; }

  // Returns true if a snapshot of the storage, taken just before this op, differs from what the
  // earlier ops wrote.
  [[nodiscard]] bool changed_from_outside(size_t op, uint32_t storage) const {
    return diverged_.contains({op, storage});
  }

 private:
  struct Seen {
    Certainty inputs = Certainty::kMissing;
    bool ran = false;
    bool met_non_finite = false;
    std::optional<Element> first_bad;  // The first NaN or inf among the op's outputs.
    std::optional<std::variant<Element, End>> cause_of_first_bad;
  };

  // Lists the row-major indices of one input's elements of one kind: NaN, inf or -inf.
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
  replayer::Interpreter trials_;  // Runs single ops again, in a separate Memory.
  std::vector<Seen> seen_;
  std::set<std::pair<size_t, uint32_t>> diverged_;
  Inputs pending_inputs_;  // The inputs of the op that is running.
  std::map<size_t, Inputs> inputs_;
  int64_t kept_bytes_ = 0;
};

}  // namespace torchrepro::analysis
