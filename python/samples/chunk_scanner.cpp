#include "python/samples/chunk_scanner.h"

#include <fmt/format.h>

#include <algorithm>

#include "python/samples/description.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;
using scanner::first_places;

std::vector<scanner::SampleLayout> layouts_of(const std::vector<py::object>& samples) {
  std::vector<scanner::SampleLayout> layouts;
  layouts.reserve(samples.size());
  for (const auto& sample : samples) layouts.push_back(layout_of(sample));
  return layouts;
}

void note_unchecked(ScannedChunk& chunk, const std::string& reason) {
  if (chunk.unchecked++ == 0) chunk.reason = reason;
}

}  // namespace

ChunkScanner::ChunkScanner(SampleRequest request, py::object source, size_t batch_size)
    : check_(std::move(request), std::move(source)), batch_size_(batch_size) {
  // The dataset may have changed since the capture, so check that the reference sample still
  // passes.
  const auto index = check_.defect().reference;
  if (!index || check_.source().attr("is_iterable").cast<bool>()) return;
  const py::object fetched = check_.source().attr("try_fetch")(*index);
  if (!fetched.attr("error").is_none()) return;
  const std::vector<py::object> alone = {fetched.attr("sample")};
  if (is_like_recorded_reference(layout_of(alone[0])) &&
      check_.search_in(alone, batch_size_).try_beside({0}, std::nullopt).passes()) {
    reference_ = alone[0];
  }
}

// Returns whether a sample with this layout may be the reference. A collate function accepts a
// batch of any single layout, so for a load error only the capture says which layout is valid. For
// other defects, the model's op rejects an invalid layout by itself.
bool ChunkScanner::is_like_recorded_reference(const scanner::SampleLayout& layout) const {
  const BatchDefect& defect = check_.defect();
  return defect.kind != BatchDefect::Kind::kLoadError || defect.reference_layout.empty() ||
         scanner::signature_of(layout) == defect.reference_layout;
}

// Appends a valid reference sample to `samples` and returns its place, or nullopt if none is found.
std::optional<size_t> ChunkScanner::add_reference(std::vector<py::object>& samples) {
  py::object reference = reference_;
  if (!reference) {
    const auto layouts = layouts_of(samples);
    auto candidates = first_places(samples.size());
    std::erase_if(candidates,
                  [&](size_t place) { return !is_like_recorded_reference(layouts[place]); });
    const auto found =
        check_.search_in(samples, batch_size_)
            .find_reference(layouts,
                            candidates.empty() ? first_places(samples.size()) : candidates);
    if (!found) return std::nullopt;
    reference = samples[*found];
    if (!candidates.empty()) reference_ = reference;
  }
  samples.push_back(reference);
  return samples.size() - 1;
}

bool ChunkScanner::passes(std::vector<py::object> samples) {
  const auto all = first_places(samples.size());
  const auto search = check_.search_in(samples, batch_size_);
  if (check_.defect().kind == BatchDefect::Kind::kTooLong) return search.try_alone(all).passes();
  if (!check_.defect().is_in_values())
    return search.try_beside(all, add_reference(samples)).passes();
  if (!check_.plan()->limit) return search.try_alone(all).passes();
  // Try each sample alone. In a batch of graphs, a bad edge may point into the next graph and so
  // look valid.
  return std::ranges::all_of(all, [&](size_t place) { return search.try_alone({place}).passes(); });
}

scanner::Failing ChunkScanner::find_failing(std::vector<py::object>& samples) {
  const auto all = first_places(samples.size());
  const auto search = check_.search_in(samples, batch_size_);
  if (all.empty()) return {};
  if (check_.defect().kind == BatchDefect::Kind::kTooLong) return search.find_failing_alone(all);
  if (!check_.defect().is_in_values()) return search.find_failing(all, add_reference(samples));
  if (!check_.plan()->limit) return search.find_failing_alone(all);
  scanner::Failing failing;
  for (const size_t place : all) {
    if (auto result = search.try_alone({place}); !result.passes())
      failing.emplace_back(place, std::move(result));
  }
  return failing;
}

std::string ChunkScanner::search(const Shape& indices, const std::vector<py::object>& fetched,
                                 const py::object& with_details) {
  ScannedChunk chunk;
  const auto add_finding = [&](int64_t index) -> ScannedChunk::Finding& {
    return chunk.found.emplace_back(
        ScannedChunk::Finding{describe_sample(index, with_details(index))});
  };
  std::vector<py::object> samples;
  Shape sample_indices;
  for (size_t i = 0; i < fetched.size(); ++i) {
    const py::object error = fetched[i].attr("error");
    if (error.is_none()) {
      samples.push_back(fetched[i].attr("sample"));
      sample_indices.push_back(indices.at(i));
    } else if (check_.is_load_error(error)) {
      const auto text = describe_error(error);
      add_finding(indices.at(i)).values = {"raises " + text.substr(0, text.find(':'))};
    } else {
      note_unchecked(chunk, "fetching raised " + describe_error(error));
    }
  }
  const auto failing = find_failing(samples);
  const bool compares = !check_.defect().is_in_values() && !failing.empty();
  const auto layouts = compares ? layouts_of(samples) : std::vector<scanner::SampleLayout>();
  scanner::Places places;
  for (const auto& [place, result] : failing) places.push_back(place);
  const auto others = scanner::layouts_without(layouts, places);
  for (const auto& [place, result] : failing) {
    if (!result.fails()) {
      note_unchecked(chunk, result.reason);
      continue;
    }
    auto& [sample, values] = add_finding(sample_indices[place]);
    for (const auto& value : result.values)
      values.push_back(std::visit([](auto number) { return fmt::format("{}", number); }, value));
    if (!compares) continue;
    const auto differences = scanner::differences(layouts[place], others);
    sample.difference = describe_differences(differences);
    if (!differences.empty()) values.push_back(differences[0].own);
  }
  return to_line(chunk);
}

}  // namespace torchrepro::python
