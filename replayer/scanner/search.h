#pragma once

#include "replayer/scanner/sample_layout.h"
#include "replayer/scanner/trial.h"

// Finds the samples that make a batch fail, by trying subsets of them. python/samples/ supplies the
// Trial, which calls the job's collate function, and runs the search in a forked child of the
// failed job or under `scan`.
namespace torchrepro::scanner {

// Returns the places from 0 to count - 1.
Places first_places(size_t count);

// Lists the samples that do not pass, each with the result of its trial.
using Failing = std::vector<std::pair<size_t, Result>>;

class Search {
 public:
  struct Options {
    size_t batch_size = 1;
    bool needs_all_rows = false;  // See Plan::needs_all_rows.
    // A sample fails only in a batch with another sample, as with a collator's error.
    bool needs_other_sample = false;
  };

  Search(Trial trial, const Options& options) : trial_(std::move(trial)), options_(options) {}

  // Tries these samples without any others, for a defect of values.
  [[nodiscard]] Result try_alone(const Places& samples) const;

  // Returns the samples of a failing batch that fail alone. Returns nullopt unless some samples do
  // not fail alone, and those samples also pass together.
  [[nodiscard]] std::optional<Places> find_bad_values(size_t count) const;

  // Finds by bisection each sample that does not pass alone.
  [[nodiscard]] Failing find_failing_alone(const Places& samples) const;

  // Tries these samples in a batch that is filled up with copies of the reference sample, for a
  // defect of shapes or dtypes. Without a reference, the batch is filled up by repeating the
  // samples.
  [[nodiscard]] Result try_beside(const Places& samples, std::optional<size_t> reference) const;

  // Returns the candidate with the most usual layout, among those for which a whole batch of copies
  // passes.
  [[nodiscard]] std::optional<size_t> find_reference(const std::vector<SampleLayout>& samples,
                                                     const Places& candidates) const;

  // Finds by bisection each sample that does not pass beside the reference.
  [[nodiscard]] Failing find_failing(const Places& samples, std::optional<size_t> reference) const;

  // Returns the samples that explain why the first `count` samples fail as a batch. Any further
  // entries of `samples` must pass beside the reference. Returns nullopt unless the suspects'
  // layouts differ from all other layouts, and the batch passes without the suspects. The caller
  // must make sure that the reference is a valid sample.
  [[nodiscard]] std::optional<Places> find_suspects(const std::vector<SampleLayout>& samples,
                                                    size_t count, size_t reference) const;

 private:
  Trial trial_;
  Options options_;
};

// Returns the layouts of all samples except `left_out`.
std::vector<const SampleLayout*> layouts_without(const std::vector<SampleLayout>& samples,
                                                 const Places& left_out);

}  // namespace torchrepro::scanner
