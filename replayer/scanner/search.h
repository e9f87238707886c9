#pragma once

#include "replayer/scanner/sample_layout.h"
#include "replayer/scanner/trial.h"

// Finds, by experiment with the job's own collate function, the samples that make a batch fail.
namespace torchrepro::scanner {

// The places 0 to count - 1.
Places first_places(size_t count);

// Samples that do not pass, each with what its try gave.
using Failing = std::vector<std::pair<size_t, Result>>;

class Search {
 public:
  struct Options {
    size_t batch_size = 1;
    bool needs_all_rows = false;  // See Plan.
    bool needs_company = false;   // A sample fails only beside another, as in a collator's error.
  };

  Search(Trial trial, const Options& options) : trial_(std::move(trial)), options_(options) {}

  // For a fault of values. These samples with no others.
  [[nodiscard]] Result try_alone(const Places& samples) const;

  // Of a batch that fails, the samples that fail alone. Nothing unless some do not, and those pass
  // together.
  [[nodiscard]] std::optional<Places> find_bad_values(size_t count) const;

  // Each sample that does not pass alone, by bisection.
  [[nodiscard]] Failing find_failing_alone(const Places& samples) const;

  // For a fault of shapes or dtypes. These samples, and as many copies of the reference as fill a
  // batch. Without a reference, they are repeated themselves.
  [[nodiscard]] Result try_beside(const Places& samples, std::optional<size_t> reference) const;

  // The most usual of the candidates of which a whole batch passes.
  [[nodiscard]] std::optional<size_t> find_reference(const std::vector<SampleLayout>& samples,
                                                     const Places& candidates) const;

  // Each sample that does not pass beside the reference, by bisection.
  [[nodiscard]] Failing find_failing(const Places& samples, std::optional<size_t> reference) const;

  // Of the first `count` samples, which fail as a batch, those that explain it. Any further samples
  // pass beside the reference. Nothing unless the suspects are set apart from the others, and the
  // batch passes without them. Whether the reference is the sound kind is for the caller to know.
  [[nodiscard]] std::optional<Places> find_suspects(const std::vector<SampleLayout>& samples,
                                                    size_t count, size_t reference) const;

 private:
  Trial trial_;
  Options options_;
};

// The layouts of all but these.
std::vector<const SampleLayout*> layouts_without(const std::vector<SampleLayout>& samples,
                                                 const Places& left_out);

}  // namespace torchrepro::scanner
