#include "replayer/report/sample_text.h"

#include <algorithm>

#include "base/text.h"
#include "formats/facts.h"
#include "replayer/analysis/samples/batch_defect.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

std::string path_in_job(const Capture& capture, const std::string& path) {
  const auto folder = fact(capture, facts::kDirectory) + "/";
  return printable(folder.size() > 1 && path.starts_with(folder) ? path.substr(folder.size())
                                                                 : path);
}

std::string describe_suspects(const Loader* loader, const Diagnosis& diagnosis) {
  const auto suspects = suspects_of(diagnosis);
  if (suspects.empty()) return "";
  const bool one = suspects.size() == 1;
  const auto& described = diagnosis.findings->described;
  if (!described.empty() && !described[0].error.empty())
    return list_samples(loader, suspects) + ": fetching it again raises the same error.";
  return fmt::format(
      "{}: the batch passes without {}, and fails with {}.{}", list_samples(loader, suspects),
      one ? "it" : "them", one ? "it" : "any one of them",
      diagnosis.findings->by_majority
          ? "\nMost of the dataset is like the other samples. The model has taken no "
            "batch yet, so check which kind it needs."
          : "");
}

std::string describe_census(const Loader* loader, const SampleCensus& census) {
  const auto checked = count_of(census.checked, "sample");
  std::string text;
  if (census.reached_end) {
    text = census.others == 0
               ? fmt::format("No other of the loader's {} has this fault", checked)
               : fmt::format("{} more of the loader's {} {} this fault", census.others, checked,
                             census.others == 1 ? "has" : "have");
  } else {
    text = fmt::format("{} more with this fault in the first {}{}",
                       census.others == 0 ? "No" : std::to_string(census.others), checked,
                       census.total ? fmt::format(" of {}", *census.total) : "");
  }
  Shape listed = census.samples;
  listed.resize(std::min(listed.size(), kMostListed));
  if (!listed.empty()) text += ": " + list_samples(loader, listed);
  text += census.others > std::ssize(listed) ? ", ..." : ".";
  if (census.unchecked > 0)
    text += fmt::format("\n{} could not be checked.", count_of(census.unchecked, "further sample"));
  return text;
}

}  // namespace

std::string name_sample(const Loader* loader, int64_t index) {
  const bool is_named = loader != nullptr && !loader->dataset.empty() &&
                        loader->dataset != "list" && loader->dataset != "tuple";
  const auto dataset = is_named ? printable(loader->dataset) : "dataset";
  return loader != nullptr && loader->stream ? fmt::format("item {} of {}", index, dataset)
                                             : fmt::format("{}[{}]", dataset, index);
}

std::string list_samples(const Loader* loader, const std::vector<int64_t>& samples) {
  return list_of(samples, [&](int64_t index) { return name_sample(loader, index); });
}

std::string describe_sample(const Capture& capture, const Loader* loader,
                            const SampleDescription& sample) {
  auto text = name_sample(loader, sample.index);
  if (!sample.part.empty()) text += " = " + printable(sample.part);
  if (!sample.files.empty())
    text += " = " + list_of(sample.files,
                            [&](const std::string& file) { return path_in_job(capture, file); });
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
        "\n  Fetched again, it does not have the fault: the dataset is random, or has changed. So "
        "this may not be what the job got.";
  }
  return text;
}

std::string describe_loader(const Capture& capture, const Loader& loader) {
  if (loader.file.empty()) return "";
  auto text =
      describe_source(capture, {.file = loader.file, .line = loader.line, .text = loader.text});
  if (!loader.function.empty()) text += fmt::format("  (through {})", printable(loader.function));
  if (loader.ordinal > 0)
    text += fmt::format("  (number {} of those made there)", loader.ordinal + 1);
  return text;
}

void add_samples(Explanation& explanation, const Capture& capture, const Diagnosis& diagnosis) {
  const Loader* loader = loader_behind(capture, diagnosis);
  if (loader == nullptr) return;
  const auto suspects = suspects_of(diagnosis);
  explanation.add(suspects.size() > 1 ? "Suspects" : "Suspect",
                  describe_suspects(loader, diagnosis));
  const auto named = blamed_samples(diagnosis);
  const char* label = "Sample";
  if (diagnosis.findings != nullptr) {
    for (const auto& sample : diagnosis.findings->described) {
      if (std::ranges::count(named, sample.index) > 0)
        explanation.add(std::exchange(label, ""), describe_sample(capture, loader, sample));
    }
    if (const auto& reason = diagnosis.findings->stop_reason;
        diagnosis.findings->described.empty() && !reason.empty()) {
      explanation.add("Sample",
                      fmt::format("Fetching it again was stopped, since {}.", printable(reason)));
    }
    if (const auto& census = diagnosis.findings->census) {
      const bool needs_caveat = diagnosis.findings->by_majority && census->others > 0;
      explanation.add("Others",
                      describe_census(loader, *census) +
                          (needs_caveat ? "\nThey too only differ from the majority." : ""));
    }
  }
  explanation.add("Loader", describe_loader(capture, *loader));
  if (!loader->unknown_iterator.empty()) {
    explanation.add(
        loader->file.empty() ? "Loader" : "",
        fmt::format("Its samples are not tracked, since torchrepro does not know its iterator, {}.",
                    printable(loader->unknown_iterator)));
  }
}

std::string describe_scan_command(const Capture& capture, const Diagnosis& diagnosis,
                                  const std::string& path) {
  const Scope scope = scope_of(diagnosis);
  const bool may_apply = scope == Scope::kUnknown && diagnosis.origin.kind == Origin::Kind::kBatch;
  if (scope != Scope::kOfSamples && !may_apply) return "";
  const auto command = fact(capture, facts::kCommand);
  return fmt::format(
      "torchrepro scan {} -- {}", shell_quote(path),
      command.empty() ? "COMMAND  (the one that started this job)" : printable(command));
}

}  // namespace torchrepro
