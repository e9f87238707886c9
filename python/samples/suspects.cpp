#include "python/samples/suspects.h"

#include <pybind11/stl.h>

#include <chrono>
#include <set>

#include "python/samples/description.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;
using scanner::Places;

// The time limit for fetching each group of samples to compare with.
constexpr std::chrono::seconds kMaxFetchingTime(1);
constexpr size_t kFewestToCompare = 4;

// Bad samples come in few layouts, such as grey and RGBA images. If many more layouts fail, the job
// should have accepted them, and no sample is to blame.
constexpr size_t kMaxWrongKinds = 2;

class SuspectSearch {
 public:
  SuspectSearch(CollatedCheck& check, const py::object& batch, std::vector<py::object> samples)
      : batch_(batch),
        model_decides_(check.defect().kind == BatchDefect::Kind::kArgumentError),
        count_(samples.size()),
        samples_(std::move(samples)),
        indices_(batch.attr("indices").cast<Shape>()),
        search_(check.search_in(samples_, count_)),
        healthy_(add_samples(batch.attr("healthy_indices")(check.defect().used_batch))) {}

  std::optional<Suspects> run() {
    auto reference = search_.find_reference(layouts(), healthy_);
    const bool follows_healthy_batch = reference.has_value();
    if (!reference) {
      const Places& candidates = spread();
      reference = search_.find_reference(layouts(), candidates);
    }
    if (!reference && model_decides_)
      reference = search_.find_reference(layouts(), scanner::first_places(count_));
    if (!reference) return std::nullopt;

    // Compare the batch only with samples that pass, since only those show what is valid.
    Suspects suspects{.reference = indices_[*reference],
                      .reference_layout = scanner::signature_of(layouts()[*reference]),
                      .by_majority = !follows_healthy_batch && !model_decides_};
    Places valid = scanner::first_places(count_);
    for (size_t place = count_; place < samples_.size(); ++place) {
      if (search_.try_beside({place}, reference).passes()) valid.push_back(place);
    }
    for (const size_t place : valid) suspects.layouts.push_back(layouts()[place]);
    const auto places = search_.find_suspects(suspects.layouts, count_, *reference);
    if (!places) return std::nullopt;
    suspects.places = *places;
    const bool is_rare_in_batch = follows_healthy_batch && 2 * places->size() < count_;
    if (!is_rare_in_batch && !model_takes_several_kinds(suspects) &&
        !dataset_agrees(*reference, suspects.by_majority)) {
      return std::nullopt;
    }
    return suspects;
  }

 private:
  // Fetches and appends these samples, and returns their places. Skips any that cannot be fetched.
  Places add_samples(const py::object& indices) {
    const auto deadline = std::chrono::steady_clock::now() + kMaxFetchingTime;
    Places places;
    for (const int64_t index : indices.cast<Shape>()) {
      if (places.size() >= kFewestToCompare && std::chrono::steady_clock::now() > deadline) break;
      const py::object fetched = batch_.attr("fetch_without_details")(index);
      if (!fetched.attr("error").is_none()) continue;
      places.push_back(samples_.size());
      samples_.push_back(fetched.attr("sample"));
      indices_.push_back(index);
    }
    return places;
  }

  const std::vector<scanner::SampleLayout>& layouts() {
    while (layouts_.size() < samples_.size())
      layouts_.push_back(layout_of(samples_[layouts_.size()]));
    return layouts_;
  }

  // Returns the places of samples from all over the dataset. The first call fetches them.
  const Places& spread() {
    if (!spread_) spread_ = add_samples(batch_.attr("spread_indices")());
    return *spread_;
  }

  // Returns whether the model accepts several layouts. If it accepted only one, the samples with
  // that layout might pass by chance.
  [[nodiscard]] bool model_takes_several_kinds(const Suspects& suspects) const {
    std::set<std::string> kinds;
    for (const auto* layout : scanner::layouts_without(suspects.layouts, suspects.places))
      kinds.insert(scanner::signature_of(*layout));
    return model_decides_ && kinds.size() > 1;
  }

  // Returns whether the rest of the dataset supports the reference: two thirds of the samples pass
  // beside it or, unless `needs_majority`, the failing samples have few layouts.
  bool dataset_agrees(size_t reference, bool needs_majority) {
    std::set<std::string> wrong_kinds;
    size_t passing = 0;
    for (const size_t place : spread()) {
      if (search_.try_beside({place}, reference).passes()) {
        ++passing;
      } else {
        wrong_kinds.insert(scanner::signature_of(layouts()[place]));
      }
    }
    const bool has_clear_majority = passing > 0 && 3 * passing >= 2 * spread().size();
    return has_clear_majority || (!needs_majority && wrong_kinds.size() <= kMaxWrongKinds);
  }

  const py::object& batch_;
  // True if an op of the model, and not only the collate function, decides which samples pass.
  bool model_decides_;
  size_t count_;  // The size of the failing batch, whose samples come first in `samples_`.
  std::vector<py::object> samples_;
  Shape indices_;
  std::vector<scanner::SampleLayout> layouts_;
  scanner::Search search_;
  Places healthy_;  // Samples of earlier batches that the model accepted.
  std::optional<Places> spread_;
};

}  // namespace

std::optional<Suspects> find_suspects(CollatedCheck& check, const py::object& batch,
                                      std::vector<py::object> samples) {
  return SuspectSearch(check, batch, std::move(samples)).run();
}

}  // namespace torchrepro::python
