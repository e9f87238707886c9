#pragma once

#include "formats/trace.h"
#include "recorder/collector/journal_reader.h"

namespace torchrepro::collector {

// Adds the facts that bound the step in which a device had its fault. A device reports a fault
// late, perhaps several steps after the kernel ran, so the bounds come from the fences that the
// device wrote before it died. Adds nothing if the events have no fences. The CaptureWriter calls
// this function in the collector's process.
void add_fault_steps(const JournalReader& journal, const journal::EventRange& range, Facts& facts);

}  // namespace torchrepro::collector
