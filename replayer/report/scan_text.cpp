#include "replayer/report/scan_text.h"

#include <algorithm>

#include "base/text.h"
#include "formats/facts.h"
#include "replayer/report/sample_text.h"
#include "replayer/report/trace_text.h"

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
    case End::kUnsafe: return printable(result.detail);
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

std::string describe_counts(const BatchDefect& fault, const ScanResult& result) {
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

// Empty if the data that was read is the data that failed.
std::string describe_inconclusive(const ScanResult& result) {
  using enum ScanResult::Doubt;
  switch (result.doubt) {
    case kNone: return "";
    case kOtherData:
      return "the loader's size, or its first and last samples, are not what the failed job had, "
             "so "
             "this may be another shard or fold than the one that failed, or another split";
    case kUnknownPass:
      return "the capture does not say which pass over which loader failed, so the first that fits "
             "was read";
    case kLeftOut:
      return "a sample that the capture names is not among this loader's any more, as after a "
             "random split with no seed";
    case kRandom:
      return "the dataset is random, so a sample that passed here may fail another time";
  }
  return "";
}

std::string describe_check(const Capture& capture, const BatchDefect& fault,
                           const ScanResult& result) {
  if (fault.kind == BatchDefect::Kind::kLoadError)
    return "That each sample can be fetched and collated.";
  const Op& op = capture.ops[fault.op];
  const auto place = short_name(capture, op) + at_place(capture, op);
  if (result.limit) {
    return fmt::format(
        "The values that reach {}, against the bound {}.\nThat bound is the capture's: a change to "
        "the model since then is not seen.",
        place, *result.limit);
  }
  return fmt::format(
      "The {} that reach {}.\nThe ops are the capture's: a change to the model since then is not "
      "seen.",
      fault.is_of_values() ? "values" : "shapes and dtypes", place);
}

std::string describe_unread(const Capture& capture, const Loader& loader,
                            const ScanResult& result) {
  std::vector<std::string> lines;
  for (const Loader& other : result.other_loaders) {
    if (lines.size() < kMostListed) lines.push_back(describe_loader(capture, other));
  }
  if (const auto rank = fact(capture, facts::kRank); loader.stream && !rank.empty())
    lines.push_back(fmt::format("What ranks other than {} get of this stream.", printable(rank)));
  lines.emplace_back("Any other loader of the job's, such as an evaluation's.");
  return fmt::format("{}", fmt::join(lines, "\n"));
}

std::string describe_missing(const Loader* loader, const ScanResult& result) {
  auto missing = result.end == End::kComplete ? result.blamed : Shape();
  for (const auto& [sample, values] : result.all.found) std::erase(missing, sample.index);
  if (missing.empty()) return "";
  return fmt::format("{}, which the capture names. The data has changed since, or is random.",
                     list_samples(loader, missing));
}

}  // namespace

std::string describe_scan(const Capture& capture, const BatchDefect* fault,
                          const ScanResult& result) {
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
  if (capture.findings.by_majority && !found.empty()) {
    explanation.headline =
        fmt::format("{} of {} in {} cannot be collated with the rest", found.size(),
                    count_of(result.scanned, "sample"), printable(loader->dataset));
  }
  if (result.end != End::kComplete)
    explanation.add("Partial", "Not all were read, since " + describe_end(result) + ".");
  if (result.doubt != ScanResult::Doubt::kNone)
    explanation.add("Unsure",
                    "This does not clear the data: " + describe_inconclusive(result) + ".");
  explanation.add("Loader", describe_loader(capture, *loader));
  explanation.add("Checked", describe_check(capture, *fault, result));
  const char* label = "Samples";
  for (const auto& [sample, values] : found)
    explanation.add(std::exchange(label, ""), describe_sample(capture, loader, sample));
  if (capture.findings.by_majority && !found.empty()) {
    explanation.add("Careful",
                    "These samples only differ from most of the others. The model had taken no "
                    "batch, so check which kind it needs before you change or drop any.");
  }
  explanation.add("Counts", describe_counts(*fault, result));
  if (unchecked > 0)
    explanation.add("Unchecked", fmt::format("{}. For the first, {}", count_of(unchecked, "sample"),
                                             printable(reason)));
  explanation.add("Not found", describe_missing(loader, result));
  explanation.add("Not read", describe_unread(capture, *loader, result));
  return to_text(explanation);
}

Json scan_json(const Capture& capture, const BatchDefect* fault, const ScanResult& result) {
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
  Json unread = Json::array();
  for (const Loader& other : result.other_loaders) unread.push_back(loader_json(other));
  const bool is_complete = result.end == End::kComplete;
  return {{"samples", samples},
          {"scanned", result.scanned},
          {"complete", is_complete},
          {"by_majority", capture.findings.by_majority},
          {"unchecked", result.all.unchecked},
          {"reason", or_null(is_complete ? describe_inconclusive(result) : describe_end(result))},
          {"limit", or_null(result.limit)},
          {"unread_loaders", unread},
          {"dataset", loader != nullptr ? Json(loader->dataset) : Json()},
          {"loader", loader != nullptr ? loader_json(*loader) : Json()},
          {"counts", counts},
          {"descriptions", descriptions}};
}

std::string describe_wait(const Capture& capture, const Loader& loader) {
  const auto place = describe_loader(capture, loader);
  const int passes = loader.earlier_passes.value_or(0);
  return fmt::format(
      "torchrepro: the job runs on, since scan is waiting for it to iterate the loader of {}{}.\n{}"
      "  Nothing that the job writes is kept, and Ctrl-C ends the wait. A command that reaches "
      "that "
      "loader sooner will do too.\n",
      printable(loader.dataset),
      passes > 0 ? fmt::format(", in pass {} over the loaders from its line", passes + 1) : "",
      place.empty() ? "" : "  " + place + "\n");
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
