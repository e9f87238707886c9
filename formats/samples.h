#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// What a capture holds about a job's DataLoaders and samples, as plain values. All of it is private
// to the user, so the minimizer's exports have none of it.
namespace torchrepro {

struct Loader {
  std::string dataset;  // The class that its samples' indices count in.
  bool stream = false;  // An IterableDataset, whose items count from 0 as they are delivered.
  // The user's line that made it. Empty if it was made before the recording began.
  std::string file;
  int line = 0;
  std::string text;
  std::string function;  // The library's function that made it for that line, if one did.
  // These three find it again in another run: a hash of the calls that made it, its number, from 0,
  // among the living loaders that the same calls have made, and how many passes all loaders from
  // those calls had begun before this pass. That count is not always known.
  std::string identity;
  int ordinal = 0;
  std::optional<int> earlier_passes;
  std::string unknown_iterator;  // The class of its iterator, if its samples are not tracked.
};

struct SampleField {
  std::string name;  // `sample["text"]`
  std::string text;  // A short value, or else a dtype and a shape.
};

struct SampleDescription {
  int64_t index = 0;
  std::string part;  // Where it lies inside a ConcatDataset: "ImageFolder[3]".
  std::vector<std::string> files;
  std::string class_name;
  std::vector<SampleField> fields;
  std::string difference;     // What sets a suspect apart from the other samples.
  std::string error;          // That fetching it raised.
  bool passed_again = false;  // When it was fetched again, it did not have the fault.
};

// What the failed process found in a few seconds of reading the rest of the loader's data.
struct SampleCensus {
  int64_t checked = 0;
  int64_t unchecked = 0;         // Read, but they could not be fetched or checked.
  std::optional<int64_t> total;  // A stream has none.
  bool reached_end = false;
  int64_t others = 0;            // How many have the fault, besides those that the diagnosis names.
  std::vector<int64_t> samples;  // The first of those.

  [[nodiscard]] bool is_complete() const { return reached_end && unchecked == 0; }
};

// What the failed process found when it fetched the batch's samples again.
struct SampleFindings {
  enum class Kind : uint8_t {
    kUntested,
    kNotOfSamples,  // The batch failed again, and no single sample explains that.
    kBadValues,     // Each of `samples` fails the check alone, and the batch passes without them.
    kSuspects,      // The same for a shape or a dtype.
  };

  Kind kind = Kind::kUntested;
  std::optional<size_t> op;  // That failed. Nothing if the DataLoader itself did.
  uint32_t loader = 0;       // Loaders count from 1; 0 if there are no findings.
  std::vector<int64_t> samples;
  std::optional<int64_t> reference;  // A sound sample, which the suspects were tried beside.
  std::vector<SampleDescription> described;
  std::string reference_layout;  // The reference's scanner::signature_of.
  // The reference is only like most of the dataset: the model has taken no batch like it.
  bool by_majority = false;
  // Hashes of the loader's first and last samples, of 32 bits each, by which `scan` knows the data
  // again. 0 if those samples are random, or were not fetched.
  uint64_t fingerprint = 0;
  std::optional<SampleCensus> census;
  std::string stop_reason;  // Why the fetching was stopped: "it was about to ...".
};

}  // namespace torchrepro
