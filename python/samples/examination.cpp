#include "python/samples/examination.h"

#include <pybind11/stl.h>

#include <algorithm>

#include "formats/facts.h"
#include "python/samples/census.h"
#include "python/samples/description.h"
#include "python/samples/suspects.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;
using scanner::Places;
using scanner::Result;
using Kind = SampleFindings::Kind;

constexpr size_t kMaxDescribed = 5;

class Examination {
 public:
  Examination(CollatedCheck& check, const py::object& batch, int response_file)
      : check_(check),
        defect_(check.defect()),
        batch_(batch),
        indices_(batch.attr("indices").cast<Shape>()),
        count_(indices_.size()),
        response_file_(response_file),
        response_{
            from_line<Loader>(check.source().attr("description").cast<std::string>()).value()} {}

  void run() {
    send();
    if (!examine()) return;
    const auto& findings = response_.findings;
    const Shape& blamed = findings.samples.empty() ? defect_.named : findings.samples;
    take_census(check_, batch_, blamed, response_.findings, [&] { send(); });
  }

 private:
  // Returns whether it found samples that have the defect each time that they are fetched.
  bool examine() {
    // An iterable dataset may yield other items the second time, so continue only if the whole
    // batch fails again as it was recorded.
    if (response_.loader.is_iterable) {
      if (!fetch_all() || !fails_as_recorded()) return false;
    }
    if (describe_named()) return check_.is_possible();
    if (count_ == 0 || !check_.is_possible()) return false;
    if (fetch_all()) {
      if (defect_.kind == BatchDefect::Kind::kTooLong) {
        name_long_samples();
      } else {
        defect_.is_in_values() ? find_bad_values() : name_suspects();
      }
    }
    send();
    return !response_.findings.samples.empty();
  }

  const py::object& fetched(int64_t index) {
    auto [entry, added] = fetched_.try_emplace(index);
    if (added) entry->second = batch_.attr("fetch")(index);
    return entry->second;
  }

  scanner::Search search() { return check_.search_in(samples_, std::max<size_t>(count_, 1)); }

  void send() const { send_response(response_file_, response_); }

  // Describes the samples that the trace already names. Returns true if no search is needed,
  // because the bad values came from those samples and none of the described ones passes on its
  // own.
  bool describe_named() {
    auto& described = response_.findings.described;
    bool settled = defect_.values_are_in_named && !defect_.named.empty();
    for (const int64_t index : defect_.named) {
      if (described.size() == kMaxDescribed) break;
      auto& sample = described.emplace_back(describe_sample(index, fetched(index)));
      if (defect_.values_are_in_named && sample.error.empty() && check_.is_possible()) {
        const std::vector<py::object> alone = {fetched(index).attr("sample")};
        sample.passed_again =
            check_.search_in(alone, std::max<size_t>(count_, 1)).try_alone({0}).passes();
        settled &= !sample.passed_again;
      }
      send();
    }
    return settled;
  }

  // Fetches the batch's samples, and returns false at one that cannot be fetched. That sample
  // becomes the suspect if the job died of the same error.
  bool fetch_all() {
    const auto job_error = fact(check_.trace(), facts::kTraceback);
    for (size_t place = samples_.size(); place < indices_.size(); ++place) {
      const py::object error = fetched(indices_[place]).attr("error");
      if (error.is_none()) {
        samples_.push_back(fetched(indices_[place]).attr("sample"));
        continue;
      }
      if (check_.is_load_error(error) &&
          batch_.attr("appears_in")(error, py::bytes(job_error)).cast<bool>()) {
        name(Kind::kSuspects, {place});
        send();
      }
      return false;
    }
    return true;
  }

  bool fails_as_recorded() {
    if (count_ == 0 || !check_.is_possible()) return false;
    const Result result = search().try_alone(scanner::first_places(count_));
    return result.fails() &&
           (defect_.kind != BatchDefect::Kind::kBadValue || result.position == defect_.position);
  }

  // Records the samples at these places as the findings, and describes the first few.
  void name(Kind kind, const Places& places) {
    auto& findings = response_.findings;
    findings.kind = kind;
    findings.described.clear();
    const auto others = scanner::layouts_without(layouts_, places);
    std::map<int64_t, size_t> by_index;
    for (const size_t place : places) by_index.emplace(indices_[place], place);
    for (const auto& [index, place] : by_index) {
      findings.samples.push_back(index);
      if (findings.described.size() == kMaxDescribed) continue;
      auto& sample = findings.described.emplace_back(describe_sample(index, fetched(index)));
      if (place < layouts_.size())
        sample.difference = describe_differences(scanner::differences(layouts_[place], others));
    }
  }

  void find_bad_values() {
    const Places all = scanner::first_places(count_);
    const Result first = search().try_alone(all);
    if (!first.fails()) return;
    // Repeat the check: a collate function that draws random numbers, as for masking, may corrupt
    // the row of any sample.
    for (int again = 0; again < 2; ++again) {
      const Result next = search().try_alone(all);
      if (!next.fails() || next.position != first.position || next.count != first.count) return;
    }
    const bool is_of_sizes = !check_.plan()->reads_batch;
    // If no batch has passed yet, the size may be a constant that equals this batch's size by
    // chance.
    if (is_of_sizes && batch_.attr("is_first").cast<bool>()) return;
    const auto places = search().find_bad_values(count_);
    if (!places) {
      if (defect_.named.empty()) response_.findings.kind = Kind::kNotOfSamples;
      return;
    }
    for (size_t place = 0; is_of_sizes && place < count_; ++place)
      layouts_.push_back(layout_of(samples_[place]));
    name(Kind::kBadValues, *places);
  }

  void name_long_samples() {
    Places places;
    for (const auto& [place, result] : search().find_failing_alone(scanner::first_places(count_))) {
      if (result.fails()) places.push_back(place);
    }
    for (const auto& sample : samples_) layouts_.push_back(layout_of(sample));
    if (!places.empty()) name(Kind::kSuspects, places);
  }

  void name_suspects() {
    if (!search().try_alone(scanner::first_places(count_)).fails()) return;
    auto& findings = response_.findings;
    auto suspects = find_suspects(check_, batch_, samples_);
    if (!suspects) {
      findings.kind = Kind::kNotOfSamples;
      return;
    }
    if (!response_.loader.is_iterable) findings.reference = suspects->reference;
    findings.reference_layout = suspects->reference_layout;
    findings.by_majority = suspects->by_majority;
    layouts_ = std::move(suspects->layouts);
    name(Kind::kSuspects, suspects->places);
  }

  CollatedCheck& check_;
  const BatchDefect& defect_;
  const py::object& batch_;
  Shape indices_;  // The dataset indices of the failing batch.
  size_t count_;
  std::map<int64_t, py::object> fetched_;
  std::vector<py::object> samples_;
  std::vector<scanner::SampleLayout> layouts_;
  int response_file_;
  SampleResponse response_;
};

}  // namespace

void send_response(int file, const SampleResponse& response) {
  const auto line = to_line(response) + '\n';
  write_fully(file, std::as_bytes(std::span(line)));
}

void examine_batch(CollatedCheck& check, const py::object& batch, int response_file) {
  Examination(check, batch, response_file).run();
}

}  // namespace torchrepro::python
