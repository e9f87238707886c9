#include "replayer/scanner/search.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace torchrepro::scanner {
namespace {

constexpr size_t kMostReferencesTried = 32;

Places without(Places all, const Places& left_out) {
  std::erase_if(all, [&](size_t place) { return std::ranges::count(left_out, place) > 0; });
  return all;
}

Failing bisect(const Places& samples, const Trial& trial) {
  Result result = trial(samples);
  if (result.passes()) return {};
  if (samples.size() == 1) return {{samples[0], std::move(result)}};
  const auto middle = samples.begin() + std::ssize(samples) / 2;
  auto failing = bisect({samples.begin(), middle}, trial);
  std::ranges::move(bisect({middle, samples.end()}, trial), std::back_inserter(failing));
  return failing;
}

}  // namespace

Places first_places(size_t count) {
  Places places(count);
  std::iota(places.begin(), places.end(), 0);
  return places;
}

std::vector<const SampleLayout*> layouts_without(const std::vector<SampleLayout>& samples,
                                                 const Places& left_out) {
  std::vector<const SampleLayout*> layouts;
  for (const size_t place : without(first_places(samples.size()), left_out))
    layouts.push_back(&samples[place]);
  return layouts;
}

Result Search::try_alone(const Places& samples) const {
  if (samples.size() >= options_.batch_size) return trial_(samples);
  if (!options_.needs_all_rows) {
    // The program may require a full batch, in which case a smaller batch cannot be checked.
    if (auto result = trial_(samples); result.kind != Result::Kind::kUnchecked) return result;
  }
  return try_beside(samples, std::nullopt);
}

std::optional<Places> Search::find_bad_values(size_t count) const {
  Places failing;
  for (size_t place = 0; place < count; ++place) {
    const Result result = try_alone({place});
    if (result.kind == Result::Kind::kUnchecked) return std::nullopt;
    if (result.fails()) failing.push_back(place);
  }
  const Places rest = without(first_places(count), failing);
  if (failing.empty() || rest.empty() || !try_alone(rest).passes()) return std::nullopt;
  return failing;
}

Failing Search::find_failing_alone(const Places& samples) const {
  return bisect(samples, [&](const Places& some) { return try_alone(some); });
}

Result Search::try_beside(const Places& samples, std::optional<size_t> reference) const {
  Places batch = samples;
  if (reference && options_.needs_other_sample) batch.push_back(*reference);
  while (batch.size() < options_.batch_size)
    batch.push_back(reference.value_or(samples[batch.size() % samples.size()]));
  Result result = trial_(batch);
  if (result.kind != Result::Kind::kUnchecked || !reference) return result;
  // Samples that cannot be collated with the reference can still be given to the model's op.
  if (!options_.needs_other_sample) return try_beside(samples, std::nullopt);
  // A collator takes its expectations from the first sample, so the type of its error may depend on
  // the order.
  std::ranges::reverse(batch);
  return trial_(batch);
}

std::optional<size_t> Search::find_reference(const std::vector<SampleLayout>& samples,
                                             const Places& candidates) const {
  std::vector<SampleLayout> layouts;
  for (const size_t place : candidates) layouts.push_back(samples[place]);
  std::set<std::string> tried;
  for (const size_t next : most_usual_first(layouts)) {
    if (!tried.insert(signature_of(layouts[next])).second) continue;
    if (try_beside({candidates[next]}, std::nullopt).passes()) return candidates[next];
    if (tried.size() == kMostReferencesTried) break;
  }
  return std::nullopt;
}

Failing Search::find_failing(const Places& samples, std::optional<size_t> reference) const {
  return bisect(samples, [&](const Places& some) { return try_beside(some, reference); });
}

std::optional<Places> Search::find_suspects(const std::vector<SampleLayout>& samples, size_t count,
                                            size_t reference) const {
  Places suspects;
  for (const auto& [place, result] : find_failing(first_places(count), reference)) {
    if (!result.fails()) return std::nullopt;
    suspects.push_back(place);
  }
  const auto others = layouts_without(samples, suspects);
  if (suspects.empty()) return std::nullopt;
  const auto is_set_apart = [&](size_t place) {
    return !differences(samples[place], others).empty();
  };
  if (!std::ranges::all_of(suspects, is_set_apart)) return std::nullopt;
  const Places rest = without(first_places(count), suspects);
  if (rest.empty()) return suspects;
  // The smallest and largest remaining samples must each pass alone. Otherwise the program may
  // accept only one length, and the samples that pass have that length by chance.
  const auto [smallest, largest] =
      std::ranges::minmax(rest, {}, [&](size_t place) { return total_size(samples[place]); });
  const bool explains = try_beside(rest, reference).passes() &&
                        try_beside({smallest}, std::nullopt).passes() &&
                        try_beside({largest}, std::nullopt).passes();
  return explains ? std::optional(suspects) : std::nullopt;
}

}  // namespace torchrepro::scanner
