#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// Defines what a capture holds about a job's DataLoaders and samples, as plain values. This data is
// private to the user, so the minimizer's exports contain none of it.
namespace torchrepro {

// One DataLoader of the job.
struct Loader {
  std::string dataset;  // The class of the dataset that the sample indices refer to.
  // True for an iterable dataset, whose samples are numbered from 0 in the order of delivery.
  bool is_iterable = false;
  // The user's line that created the loader. `file` is empty if the loader was created before the
  // recording began.
  std::string file;
  int line = 0;
  std::string text;
  std::string function;  // The library function that created the loader for that line, if any.
  // The next three fields let `scan` find the loader in another run.
  // This field is a hash of the call stack that created the loader.
  std::string identity;
  // The loader's number, from 0, among the living loaders that the same call stack has created.
  int ordinal = 0;
  // How many passes over their data the loaders from that call stack had begun before this pass, if
  // the count is known.
  std::optional<int> earlier_passes;
  // The class of the loader's iterator, if its samples are not tracked.
  std::string unknown_iterator;
};

struct SampleField {
  std::string name;  // The path to the field, as in `sample["text"]`.
  std::string text;  // A short value, or else a dtype and a shape.
};

struct SampleDescription {
  int64_t index = 0;
  std::string part;  // The sample's place inside a ConcatDataset, as in "ImageFolder[3]".
  std::vector<std::string> files;
  std::string class_name;
  std::vector<SampleField> fields;
  std::string difference;     // What sets a suspect apart from the other samples.
  std::string error;          // The error that fetching the sample raised.
  bool passed_again = false;  // The sample did not have the defect when it was fetched again.
};

// What the failed process found in a few seconds of reading the rest of the loader's data.
struct SampleCensus {
  int64_t checked = 0;
  int64_t unchecked = 0;         // How many samples could not be fetched or checked.
  std::optional<int64_t> total;  // The size of the dataset. An iterable dataset has none.
  bool reached_end = false;
  int64_t others = 0;  // How many samples have the defect, besides those that the diagnosis names.
  std::vector<int64_t> samples;  // The indices of the first of these other samples.

  [[nodiscard]] bool is_complete() const { return reached_end && unchecked == 0; }
};

// What the failed process found when it fetched the batch's samples again.
struct SampleFindings {
  enum class Kind : uint8_t {
    kUntested,
    kNotOfSamples,  // The batch failed again, and no single sample explains that.
    kBadValues,     // Each of `samples` has a bad value, and the batch passes without them.
    kSuspects,  // Each of `samples` has a bad shape or dtype, and the batch passes without them.
  };

  Kind kind = Kind::kUntested;
  std::optional<size_t> op;  // The op that failed, or nothing if the DataLoader failed.
  uint32_t loader = 0;       // Loaders count from 1; 0 if there are no findings.
  std::vector<int64_t> samples;
  // A valid sample. Each suspect was tested in a batch with this sample.
  std::optional<int64_t> reference;
  std::vector<SampleDescription> described;
  // The shapes and dtypes of the reference: see scanner::signature_of.
  std::string reference_layout;
  // True if the reference was chosen only because it resembles most of the dataset. The model has
  // not accepted a batch like it.
  bool by_majority = false;
  // Two 32-bit hashes, of the loader's first and last samples, by which `scan` recognises the data.
  // The value is 0 if those samples are random or were not fetched.
  uint64_t fingerprint = 0;
  std::optional<SampleCensus> census;
  std::string stop_reason;  // Why the fetching was stopped: "it was about to ...".
};

}  // namespace torchrepro
