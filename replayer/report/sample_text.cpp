#include "replayer/report/sample_text.h"

#include <algorithm>

#include "base/text.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

std::string name_sample(const DatasetReport& dataset, int64_t index) {
  const bool is_named = !dataset.name.empty() && dataset.name != "list" && dataset.name != "tuple";
  const auto name = is_named ? printable(dataset.name) : "dataset";
  return dataset.is_iterable ? fmt::format("item {} of {}", index, name)
                             : fmt::format("{}[{}]", name, index);
}

std::string describe_suspects(const DatasetReport& dataset, const DataReport& data) {
  if (data.suspects.empty()) return "";
  const auto names = list_samples({dataset, data.suspects});
  if (data.suspects_fail_to_load) return names + ": fetching it again raises the same error.";
  const bool one = data.suspects.size() == 1;
  return fmt::format("{}: the batch passes without {}, and fails with {}.{}", names,
                     one ? "it" : "them", one ? "it" : "any one of them",
                     data.suspects_are_by_majority
                         ? "\nMost of the dataset is like the other samples. The model has taken "
                           "no batch yet, so check which kind it needs."
                         : "");
}

std::string describe_census(const DatasetReport& dataset, const SampleCensus& census) {
  const auto checked = count_of(census.checked, "sample");
  std::string text;
  if (census.reached_end) {
    text = census.others == 0
               ? fmt::format("No other of the loader's {} has this defect", checked)
               : fmt::format("{} more of the loader's {} {} this defect", census.others, checked,
                             census.others == 1 ? "has" : "have");
  } else {
    text = fmt::format("{} more with this defect in the first {}{}",
                       census.others == 0 ? "No" : std::to_string(census.others), checked,
                       census.total ? fmt::format(" of {}", *census.total) : "");
  }
  Shape listed = census.samples;
  listed.resize(std::min(listed.size(), kMostListed));
  if (!listed.empty()) text += ": " + list_samples({dataset, listed});
  text += census.others > std::ssize(listed) ? ", ..." : ".";
  if (census.unchecked > 0)
    text += fmt::format("\n{} could not be checked.", count_of(census.unchecked, "further sample"));
  return text;
}

}  // namespace

std::string list_samples(const SampleList& samples) {
  return list_of(samples.indices,
                 [&](int64_t index) { return name_sample(samples.dataset, index); });
}

std::string describe_sample(const DatasetReport& dataset, const SampleReport& report) {
  const SampleDescription& sample = report.description;
  auto text = name_sample(dataset, sample.index);
  if (!sample.part.empty()) text += " = " + printable(sample.part);
  if (!sample.files.empty()) text += " = " + list_of(report.short_files, printable);
  if (!sample.class_name.empty())
    text += fmt::format(", class \"{}\"", printable(sample.class_name));
  if (!sample.fields.empty()) {
    text += (sample.files.empty() && sample.class_name.empty() ? ": " : "\n  ") +
            list_of(sample.fields, [](const SampleField& field) {
              return printable(field.name) + " = " + printable(field.text);
            });
  }
  if (!sample.difference.empty()) text += "\n  " + printable(sample.difference) + ".";
  if (!sample.error.empty()) text += "\n  Fetching it again raised " + printable(sample.error);
  if (sample.passed_again) {
    text +=
        "\n  Fetched again, it does not have the defect: the dataset is random, or has changed. So "
        "this may not be what the job got.";
  }
  return text;
}

std::string describe_loader(const LoaderReport& loader) {
  if (!loader.source) return "";
  auto text = describe_source(*loader.source);
  if (!loader.library_function.empty())
    text += fmt::format("  (through {})", printable(loader.library_function));
  if (loader.ordinal > 0)
    text += fmt::format("  (number {} of those made there)", loader.ordinal + 1);
  return text;
}

void add_samples(TextBlock& block, const DataReport& data) {
  if (!data.loader) return;
  const LoaderReport& loader = *data.loader;
  block.add(data.suspects.size() > 1 ? "Suspects" : "Suspect",
            describe_suspects(loader.dataset, data));
  const char* heading = "Sample";
  for (const SampleReport& sample : data.samples) {
    if (sample.is_blamed)
      block.add(std::exchange(heading, ""), describe_sample(loader.dataset, sample));
  }
  if (!data.stop_reason.empty()) {
    block.add("Sample",
              fmt::format("Fetching it again was stopped, since {}.", printable(data.stop_reason)));
  }
  if (data.census) {
    block.add("Others",
              describe_census(loader.dataset, *data.census) +
                  (data.census_is_by_majority ? "\nThey too only differ from the majority." : ""));
  }
  block.add("Loader", describe_loader(loader));
  if (!loader.unknown_iterator.empty()) {
    block.add(
        loader.source ? "" : "Loader",
        fmt::format("Its samples are not tracked, since torchrepro does not know its iterator, {}.",
                    printable(loader.unknown_iterator)));
  }
}

}  // namespace torchrepro
