#include <algorithm>

#include "replayer/analysis/samples/batch_defect.h"
#include "replayer/report/report_parts.h"

namespace torchrepro {

DatasetReport report_dataset(const Loader* loader) {
  return loader != nullptr ? DatasetReport{loader->dataset, loader->is_iterable} : DatasetReport();
}

LoaderReport report_loader(const Capture& capture, const Loader& loader) {
  LoaderReport report{.dataset = report_dataset(&loader),
                      .library_function = loader.function,
                      .ordinal = loader.ordinal,
                      .unknown_iterator = loader.unknown_iterator};
  if (!loader.file.empty()) {
    report.source =
        location_of(capture, {.file = loader.file, .line = loader.line, .text = loader.text});
  }
  return report;
}

SampleReport report_sample(const Capture& capture, const SampleDescription& sample) {
  SampleReport report{sample};
  for (const auto& file : sample.files) report.short_files.push_back(path_in_job(capture, file));
  return report;
}

DataReport report_data(const Capture& capture, const Diagnosis& diagnosis) {
  DataReport data;
  if (const Loader* loader = loader_behind(capture, diagnosis))
    data.loader = report_loader(capture, *loader);
  if (diagnosis.findings == nullptr) return data;
  const SampleFindings& findings = *diagnosis.findings;
  const auto& described = findings.described;
  data.suspects = suspects_of(diagnosis);
  data.suspects_fail_to_load = !described.empty() && !described[0].error.empty();
  data.suspects_are_by_majority = findings.by_majority && !data.suspects.empty();
  const auto blamed = blamed_samples(diagnosis);
  for (const auto& sample : described) {
    data.samples.push_back(report_sample(capture, sample));
    data.samples.back().is_blamed = std::ranges::count(blamed, sample.index) > 0;
  }
  if (described.empty()) data.stop_reason = findings.stop_reason;
  data.census = findings.census;
  data.census_is_by_majority = findings.by_majority && data.census && data.census->others > 0;
  return data;
}

}  // namespace torchrepro
