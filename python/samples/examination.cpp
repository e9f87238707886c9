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

constexpr size_t kMostDescribed = 5;

class Examination {
 public:
  Examination(CollatedCheck& check, const py::object& batch, int answer)
      : check_(check),
        fault_(check.fault()),
        batch_(batch),
        indices_(batch.attr("indices").cast<Shape>()),
        count_(indices_.size()),
        descriptor_(answer),
        answer_{from_line<Loader>(check.source().attr("description").cast<std::string>()).value()} {
  }

  void run() {
    send();
    if (!examine()) return;
    const auto& findings = answer_.findings;
    const Shape& blamed = findings.samples.empty() ? fault_.named : findings.samples;
    take_census(check_, batch_, blamed, answer_.findings, [&] { send(); });
  }

 private:
  // Returns whether samples were found that have the fault each time that they are fetched.
  bool examine() {
    // A stream may give other items the second time, so only its whole batch is evidence.
    if (answer_.loader.stream) {
      if (!fetch_all() || !fails_as_recorded()) return false;
    }
    if (describe_named()) return check_.is_possible();
    if (count_ == 0 || !check_.is_possible()) return false;
    if (fetch_all()) fault_.is_of_values() ? find_bad_values() : name_suspects();
    send();
    return !answer_.findings.samples.empty();
  }

  const py::object& fetched(int64_t index) {
    auto [entry, added] = fetched_.try_emplace(index);
    if (added) entry->second = batch_.attr("fetch")(index);
    return entry->second;
  }

  scanner::Search search() { return check_.search_in(samples_, std::max<size_t>(count_, 1)); }

  void send() const { send_result(descriptor_, answer_); }

  // Returns whether that settles it: each was fetched, and has the fault by itself.
  bool describe_named() {
    auto& described = answer_.findings.described;
    bool settled = fault_.in_named && !fault_.named.empty();
    for (const int64_t index : fault_.named) {
      if (described.size() == kMostDescribed) break;
      auto& sample = described.emplace_back(describe_sample(index, fetched(index)));
      if (fault_.in_named && sample.error.empty() && check_.is_possible()) {
        const std::vector<py::object> alone = {fetched(index).attr("sample")};
        sample.passed_again =
            check_.search_in(alone, std::max<size_t>(count_, 1)).try_alone({0}).passes();
        settled &= !sample.passed_again;
      }
      send();
    }
    return settled;
  }

  // Returns false if a sample cannot be fetched. That is the answer if the job died of it.
  bool fetch_all() {
    const auto job_error = fact(check_.trace(), facts::kTraceback);
    for (size_t place = samples_.size(); place < indices_.size(); ++place) {
      const py::object error = fetched(indices_[place]).attr("error");
      if (error.is_none()) {
        samples_.push_back(fetched(indices_[place]).attr("sample"));
        continue;
      }
      if (check_.is_load_error(error) &&
          batch_.attr("is_told_in")(error, py::bytes(job_error)).cast<bool>()) {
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
           (fault_.kind != BatchDefect::Kind::kBadValue || result.position == fault_.position);
  }

  void name(Kind kind, const Places& places) {
    auto& findings = answer_.findings;
    findings.kind = kind;
    findings.described.clear();
    const auto others = scanner::layouts_without(layouts_, places);
    std::map<int64_t, size_t> by_index;
    for (const size_t place : places) by_index.emplace(indices_[place], place);
    for (const auto& [index, place] : by_index) {
      findings.samples.push_back(index);
      if (findings.described.size() == kMostDescribed) continue;
      auto& sample = findings.described.emplace_back(describe_sample(index, fetched(index)));
      if (place < layouts_.size())
        sample.difference = describe_differences(scanner::differences(layouts_[place], others));
    }
  }

  void find_bad_values() {
    const Places all = scanner::first_places(count_);
    const Result first = search().try_alone(all);
    if (!first.fails()) return;
    // A collator that draws random numbers, as for masking, may spoil any sample's row.
    for (int again = 0; again < 2; ++again) {
      const Result next = search().try_alone(all);
      if (!next.fails() || next.position != first.position || next.count != first.count) return;
    }
    const bool is_of_sizes = !check_.plan()->reads_batch;
    // Until a batch has passed, the size may be a constant that equals this batch's by chance.
    if (is_of_sizes && batch_.attr("is_first").cast<bool>()) return;
    const auto places = search().find_bad_values(count_);
    if (!places) {
      if (fault_.named.empty()) answer_.findings.kind = Kind::kNotOfSamples;
      return;
    }
    for (size_t place = 0; is_of_sizes && place < count_; ++place)
      layouts_.push_back(layout_of(samples_[place]));
    name(Kind::kBadValues, *places);
  }

  void name_suspects() {
    if (!search().try_alone(scanner::first_places(count_)).fails()) return;
    auto& findings = answer_.findings;
    auto suspects = find_suspects(check_, batch_, samples_);
    if (!suspects) {
      findings.kind = Kind::kNotOfSamples;
      return;
    }
    if (!answer_.loader.stream) findings.reference = suspects->reference;
    findings.reference_layout = suspects->reference_layout;
    findings.by_majority = suspects->by_majority;
    layouts_ = std::move(suspects->layouts);
    name(Kind::kSuspects, suspects->places);
  }

  CollatedCheck& check_;
  const BatchDefect& fault_;
  const py::object& batch_;
  Shape indices_;  // Those of the failing batch.
  size_t count_;
  std::map<int64_t, py::object> fetched_;
  std::vector<py::object> samples_;
  std::vector<scanner::SampleLayout> layouts_;
  int descriptor_;
  SampleResponse answer_;
};

}  // namespace

void send_result(int file, const SampleResponse& answer) {
  const auto line = to_line(answer) + '\n';
  write_fully(file, std::as_bytes(std::span(line)));
}

void examine_batch(CollatedCheck& check, const py::object& batch, int answer) {
  Examination(check, batch, answer).run();
}

}  // namespace torchrepro::python
