#include "report/scan_text.h"

#include <algorithm>

#include "base/text.h"
#include "report/sample_text.h"
#include "report/trace_text.h"

namespace torchrepro {
namespace {

using End = ScanResult::End;
using Counts = std::vector<std::pair<std::string, int64_t>>;

constexpr int kBarWidth = 24;
constexpr size_t kMostCounts = 20;

// How many samples have each bad value, the commonest first.
Counts count_values(const ScanResult& result) {
  std::map<std::string, int64_t> by_value;
  for (const auto& [sample, values] : result.all.found) {
    for (const auto& value : values) ++by_value[value];
  }
  Counts counts(by_value.begin(), by_value.end());
  std::ranges::stable_sort(counts, std::greater<>(), &Counts::value_type::second);
  return counts;
}

// Empty for a whole scan.
std::string describe_end(const ScanResult& result) {
  switch (result.end) {
    case End::kComplete: return "";
    case End::kInterrupted: return "it was interrupted";
    case End::kStopped: return "it stopped early: " + printable(result.detail);
    case End::kNotReached:
      return fmt::format(
          "the loader was not iterated: {}. The command must make it as the recorded job did",
          printable(result.detail));
    case End::kNotOfSamples:
      return "the capture shows no fault of single samples from a DataLoader. `torchrepro replay` "
             "says what it shows";
    case End::kNeedsModel:
      return "the failure cannot be computed from a batch without the model's weights";
    case End::kAllFail:
      return fmt::format("all {} fail, so the fault is not one of single samples",
                         count_of(result.scanned, "sample"));
  }
  return "";
}

std::string describe_counts(const Fault& fault, const ScanResult& result) {
  const Counts counts = count_values(result);
  std::vector<std::string> lines;
  for (const auto& [value, count] : counts) {
    if (lines.size() == kMostCounts) {
      lines.push_back(fmt::format("and {} more", counts.size() - kMostCounts));
      break;
    }
    lines.push_back(fmt::format("{}{}: {}", fault.is_of_values() ? "value " : "", printable(value),
                                count_of(count, "sample")));
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

std::string describe_missing(const Loader* loader, const Fault& fault, const ScanResult& result) {
  auto missing = result.end == End::kComplete ? fault.named : Shape();
  for (const auto& [sample, values] : result.all.found) std::erase(missing, sample.index);
  if (missing.empty()) return "";
  return fmt::format("{}, which the capture names. The data has changed since, or is random.",
                     list_samples(loader, missing));
}

}  // namespace

std::string describe_scan(const Capture& capture, const Fault* fault, const ScanResult& result) {
  const Loader* loader = fault != nullptr ? loader_of(capture, fault->loader) : nullptr;
  Explanation explanation;
  if (loader == nullptr || result.end >= End::kNotReached) {
    explanation.headline = "cannot scan: " + describe_end(result);
    if (loader != nullptr && result.end == End::kNotReached)
      explanation.add("Loader", describe_loader(capture, *loader));
    return to_text(explanation);
  }
  const auto& [found, unchecked, reason] = result.all;
  explanation.headline = fmt::format("{} of {} in {} {} this fault",
                                     found.empty() ? "none" : std::to_string(found.size()),
                                     count_of(result.scanned, "sample"), printable(loader->dataset),
                                     found.size() > 1 ? "have" : "has");
  if (result.end != End::kComplete)
    explanation.add("Partial", "Not all were read, since " + describe_end(result) + ".");
  explanation.add("Loader", describe_loader(capture, *loader));
  const char* label = "Samples";
  for (const auto& [sample, values] : found)
    explanation.add(std::exchange(label, ""), describe_sample(capture, loader, sample));
  explanation.add("Counts", describe_counts(*fault, result));
  if (unchecked > 0)
    explanation.add("Unchecked", fmt::format("{}. For the first, {}", count_of(unchecked, "sample"),
                                             printable(reason)));
  explanation.add("Not found", describe_missing(loader, *fault, result));
  return to_text(explanation);
}

Json scan_json(const Capture& capture, const Fault* fault, const ScanResult& result) {
  const Loader* loader = fault != nullptr ? loader_of(capture, fault->loader) : nullptr;
  Json samples = Json::array();
  Json descriptions = Json::array();
  for (const auto& [sample, values] : result.all.found) {
    samples.push_back(sample.index);
    descriptions.push_back(sample_json(sample));
    descriptions.back()["values"] = values;
  }
  Json counts = Json::array();
  for (const auto& [value, count] : count_values(result))
    counts.push_back({{"value", value}, {"samples", count}});
  return {{"samples", samples},
          {"scanned", result.scanned},
          {"complete", result.end == End::kComplete},
          {"unchecked", result.all.unchecked},
          {"reason", or_null(describe_end(result))},
          {"dataset", loader != nullptr ? Json(loader->dataset) : Json()},
          {"loader", loader != nullptr ? loader_json(*loader) : Json()},
          {"counts", counts},
          {"descriptions", descriptions}};
}

std::string describe_progress(const ScanResult& result, double seconds) {
  const auto found = fmt::format("{} found", result.all.found.size());
  if (!result.total || result.scanned == 0 || result.scanned > *result.total)
    return fmt::format("scanning: {}, {}", count_of(result.scanned, "sample"), found);
  const double share = static_cast<double>(result.scanned) / static_cast<double>(*result.total);
  return fmt::format("scanning: [{:-<{}}] {:3.0f}%  {} of {}, {}, {:.0f} s left",
                     std::string(static_cast<size_t>(share * kBarWidth), '#'), kBarWidth,
                     100 * share, result.scanned, *result.total, found, seconds / share - seconds);
}

}  // namespace torchrepro
