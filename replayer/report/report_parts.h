#pragma once

#include "replayer/report/report.h"

// The functions that build the parts of a Report, for make_report and for the commands that show
// one part alone. Each group is defined in the file that its comment names.
namespace torchrepro {

// report.cpp
ReplayReport report_replay(const Capture& capture, const Diagnosis& diagnosis);

// cause_report.cpp
std::optional<CauseReport> report_cause(const Capture& capture);

// data_report.cpp. A null loader stands for an unknown dataset.
DatasetReport report_dataset(const Loader* loader);
LoaderReport report_loader(const Capture& capture, const Loader& loader);
SampleReport report_sample(const Capture& capture, const SampleDescription& sample);
DataReport report_data(const Capture& capture, const Diagnosis& diagnosis);

// failure_report.cpp. With an empty Diagnosis, only the failure itself is reported.
DivergenceReport report_divergence(const Capture& capture, const Divergence& divergence);
FailureReport report_failure(const Capture& capture, const Diagnosis& diagnosis,
                             const Failed& failure);

// fault_report.cpp. The first function needs a failure with a fault, and sets the report's `fault`,
// `summary` and `bad_value`.
void add_kernel_fault(FailureReport& report, const Capture& capture, const Failed& failure);
std::optional<DeviceStopReport> report_device_stop(const Capture& capture);

// job_end_report.cpp
std::vector<RejectedTensorReport> report_rejected_tensors(const Capture& capture,
                                                          const JobEnd& job);
JobEndReport report_job_end(const Capture& capture, const JobEnd& job,
                            const std::optional<NonFiniteEventReport>& event);

// Returns the first line of the error that the job ended with, cut to 300 bytes.
std::string summarize_job_error(const Capture& capture);

// non_finite_report.cpp
std::vector<LossReport> report_losses(const Capture& capture);
std::optional<NonFiniteEventReport> report_non_finite_event(const Capture& capture,
                                                            const Diagnosis& diagnosis);

}  // namespace torchrepro
