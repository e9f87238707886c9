#pragma once

#include <string>

#include "recorder/collector/collector.h"

// The text that `record` and `collect` give the user. It replays the captures in child processes.
namespace torchrepro::cli {

// Once a job has ended: each failure's diagnosis, and what could not be written. Of the ranks of a
// distributed job, only the first to fail is diagnosed in full. Captures that show no cause share
// one line, and come first.
std::string describe_collection(const collector::Collection& collection, bool job_failed);

// Prints the diagnosis of a device fault or an alarm on stderr, while the job goes on. See
// Collector::Listeners.
void report_survived(const std::vector<std::filesystem::path>& captures, bool is_repeat);

// Says on stderr that a step has been saved on request.
void report_saved_step(const std::filesystem::path& capture);

// For the collector's question about the samples.
std::optional<BatchDefect> find_batch_defect(const Capture& capture);

}  // namespace torchrepro::cli
