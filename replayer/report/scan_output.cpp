#include "replayer/report/scan_output.h"

#include <algorithm>

#include "base/text.h"
#include "formats/facts.h"
#include "replayer/report/report_json.h"
#include "replayer/report/report_parts.h"
#include "replayer/report/sample_text.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

using End = ScanResult::End;
using Counts = std::vector<std::pair<std::string, int64_t>>;

constexpr size_t kMostCounts = 20;

// Counts the samples that have each bad value. The commonest value comes first.
Counts count_values(const ScanResult& result) {
  std::map<std::string, int64_t> by_value;
  for (const auto& [sample, values] : result.all.found) {
    for (const auto& value : values) ++by_value[value];
  }
  Counts counts(by_value.begin(), by_value.end());
  std::ranges::stable_sort(counts, std::greater<>(), &Counts::value_type::second);
  return counts;
}

// Says why the scan is not complete, or returns an empty text.
std::string describe_scan_end(const ScanResult& result) {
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
      return "the capture shows no defect of single samples from a DataLoader. `torchrepro replay` "
             "says what it shows";
    case End::kNeedsModel:
      return "the failure cannot be computed from a batch without the model's weights or its own "
             "kernels";
    case End::kAllFail:
      return fmt::format("all {} fail, so single samples are not the cause",
                         count_of(result.scanned, "sample"));
  }
  return "";
}

std::string describe_counts(const BatchDefect& defect, const ScanResult& result) {
  const Counts counts = count_values(result);
  std::vector<std::string> lines;
  for (const auto& [value, count] : counts) {
    if (lines.size() == kMostCounts) {
      lines.push_back(fmt::format("and {} more", counts.size() - kMostCounts));
      break;
    }
    lines.push_back(fmt::format("{}{}: {}", defect.is_in_values() ? "value " : "", printable(value),
                                count_of(count, "sample")));
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

// Says why the scanned data may not be the data that failed, or returns an empty text.
std::string describe_data_mismatch(const ScanResult& result) {
  using enum ScanResult::InconclusiveReason;
  switch (result.inconclusive) {
    case kNone: return "";
    case kOtherData:
      return "the loader's size, or its first and last samples, are not what the failed job had, "
             "so this may be another shard or fold than the one that failed, or another split";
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

std::string describe_check(const Capture& capture, const BatchDefect& defect,
                           const ScanResult& result) {
  if (defect.kind == BatchDefect::Kind::kLoadError)
    return "That each sample can be fetched and collated.";
  if (defect.kind == BatchDefect::Kind::kTooLong) {
    return fmt::format(
        "That each sample's row of {} has fewer than {} elements, which is twice as many as had "
        "fitted.",
        printable(defect.field), defect.row_elements);
  }
  const auto place = describe_op(summarize_op(capture, defect.op));
  if (result.limit) {
    return fmt::format(
        "The values that reach {}, against the bound {}.\nThat bound comes from the capture: a "
        "change to the model since then is not seen.",
        place, *result.limit);
  }
  return fmt::format(
      "The {} that reach {}.\nThe ops come from the capture: a change to the model since then is "
      "not seen.",
      defect.is_in_values() ? "values" : "shapes and dtypes", place);
}

std::string describe_unread(const Capture& capture, const Loader& loader,
                            const ScanResult& result) {
  std::vector<std::string> lines;
  for (const Loader& other : result.other_loaders) {
    if (lines.size() < kMostListed) lines.push_back(describe_loader(report_loader(capture, other)));
  }
  if (const auto rank = fact(capture, facts::kRank); loader.is_iterable && !rank.empty())
    lines.push_back(
        fmt::format("What ranks other than {} get of this iterable dataset.", printable(rank)));
  lines.emplace_back("Any other loader of the job.");
  return fmt::format("{}", fmt::join(lines, "\n"));
}

std::string describe_missing(const Loader* loader, const ScanResult& result) {
  auto missing = result.end == End::kComplete ? result.blamed : Shape();
  for (const auto& [sample, values] : result.all.found) std::erase(missing, sample.index);
  if (missing.empty()) return "";
  return fmt::format("{}, which the capture names. The data has changed since, or is random.",
                     list_samples({report_dataset(loader), missing}));
}

}  // namespace

std::string describe_scan(const Capture& capture, const BatchDefect* defect,
                          const ScanResult& result) {
  const Loader* loader = defect != nullptr ? loader_of(capture, defect->loader) : nullptr;
  TextBlock block;
  if (loader == nullptr || result.end >= End::kNotReached) {
    block.headline = "cannot scan: " + describe_scan_end(result);
    if (loader != nullptr && result.end == End::kNotReached)
      block.add("Loader", describe_loader(report_loader(capture, *loader)));
    return to_text(block);
  }
  const auto& [found, unchecked, reason] = result.all;
  block.headline = fmt::format("{} of {} in {} {} this defect",
                               found.empty() ? "none" : std::to_string(found.size()),
                               count_of(result.scanned, "sample"), printable(loader->dataset),
                               found.size() > 1 ? "have" : "has");
  if (capture.findings.by_majority && !found.empty()) {
    block.headline = fmt::format("{} of {} in {} cannot be collated with the rest", found.size(),
                                 count_of(result.scanned, "sample"), printable(loader->dataset));
  }
  if (result.end != End::kComplete)
    block.add("Partial", "Not all were read, since " + describe_scan_end(result) + ".");
  if (result.inconclusive != ScanResult::InconclusiveReason::kNone)
    block.add("Unsure", "This does not clear the data: " + describe_data_mismatch(result) + ".");
  block.add("Loader", describe_loader(report_loader(capture, *loader)));
  block.add("Checked", describe_check(capture, *defect, result));
  block.add_each("Samples", found, [&](const auto& finding) {
    return describe_sample(report_dataset(loader), report_sample(capture, finding.sample));
  });
  if (capture.findings.by_majority && !found.empty()) {
    block.add("Careful",
              "These samples only differ from most of the others. The model had taken no "
              "batch, so check which kind it needs before you change or drop any.");
  }
  block.add("Counts", describe_counts(*defect, result));
  if (unchecked > 0)
    block.add("Unchecked", fmt::format("{}. For the first, {}", count_of(unchecked, "sample"),
                                       printable(reason)));
  block.add("Not found", describe_missing(loader, result));
  block.add("Not read", describe_unread(capture, *loader, result));
  return to_text(block);
}

Json scan_json(const Capture& capture, const BatchDefect* defect, const ScanResult& result) {
  const Loader* loader = defect != nullptr ? loader_of(capture, defect->loader) : nullptr;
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
  for (const Loader& other : result.other_loaders)
    unread.push_back(loader_json(report_loader(capture, other)));
  const bool is_complete = result.end == End::kComplete;
  return {
      {"samples", samples},
      {"scanned", result.scanned},
      {"complete", is_complete},
      {"by_majority", capture.findings.by_majority},
      {"unchecked", result.all.unchecked},
      {"reason", or_null(is_complete ? describe_data_mismatch(result) : describe_scan_end(result))},
      {"limit", or_null(result.limit)},
      {"unread_loaders", unread},
      {"dataset", loader != nullptr ? Json(loader->dataset) : Json()},
      {"loader", loader != nullptr ? loader_json(report_loader(capture, *loader)) : Json()},
      {"counts", counts},
      {"descriptions", descriptions}};
}

std::string describe_wait(const Capture& capture, const Loader& loader) {
  const auto place = describe_loader(report_loader(capture, loader));
  const int passes = loader.earlier_passes.value_or(0);
  return fmt::format(
      "torchrepro: the job keeps running, since scan is waiting for it to iterate the loader of "
      "{}{}.\n{}  Nothing that the job writes is kept, and Ctrl-C ends the wait. A command that "
      "reaches that loader sooner will do too.\n",
      printable(loader.dataset),
      passes > 0 ? fmt::format(", in pass {} over the loaders from its line", passes + 1) : "",
      place.empty() ? "" : "  " + place + "\n");
}

std::optional<double> share_scanned(const ScanResult& result) {
  if (!result.total || result.scanned == 0 || result.scanned > *result.total) return std::nullopt;
  return static_cast<double>(result.scanned) / static_cast<double>(*result.total);
}

std::string describe_scan_progress(const ScanResult& result, double seconds) {
  const auto found = fmt::format("{} found", result.all.found.size());
  const auto share = share_scanned(result);
  if (!share) return fmt::format("scanning: {}, {}", count_of(result.scanned, "sample"), found);
  return fmt::format("scanning: {:3.0f}%  {} of {}, {}, {:.0f} s left", 100 * *share,
                     result.scanned, *result.total, found, seconds / *share - seconds);
}

}  // namespace torchrepro
