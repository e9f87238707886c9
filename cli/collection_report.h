#pragma once

#include <string>

#include "recorder/collector/collector.h"

// Diagnoses the captures that a collector has written, for `record` and `collect`. The diagnoses
// replay the captures in child processes, and replayer/report/record_output.h has the words.
namespace torchrepro::cli {

// Lets the analyses run the job's Triton kernels for a few seconds. The job has run that source
// itself.
void trust_kernels_of_job();

// Returns the text to print once a job has ended: the diagnosis of each failure, and any write
// errors. In a distributed job, only the rank that failed first is diagnosed in full. Captures that
// show no cause share one line, which comes first.
std::string describe_collection(const collector::Collection& collection, bool job_failed);

// Returns the analyses that a collector runs while the job's process is alive.
collector::CaptureWriter::Analyses analyses_beside_job();

// The functions below are Collector::Listeners, which the collector calls while the job runs.

// Prints the diagnosis of a failure or a non-finite event that has not ended the job, on stderr.
void report_survived(const std::vector<std::filesystem::path>& captures, bool is_repeat);

// Prints on stderr that a step has been saved on request.
void report_saved_step(const std::filesystem::path& capture);

}  // namespace torchrepro::cli
