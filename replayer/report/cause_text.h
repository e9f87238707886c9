#pragma once

#include "replayer/report/report.h"
#include "replayer/report/text_block.h"

// The words for the causes of formats/cause.h.
namespace torchrepro {

// Returns one short line, or an empty text if the job's own error should be the headline. `on_rank`
// is " on rank 1", or empty.
std::string describe_cause_briefly(const Report& report, const std::string& on_rank);

// Returns a phrase with no text of the job's. `is_autograd_error` must hold for the cause.
std::string describe_autograd_error(const Cause& cause);

void add_cause_rows(TextBlock& block, const CauseReport& report);

}  // namespace torchrepro
