#pragma once

#include "formats/trace.h"
#include "recorder/collector/journal_reader.h"

namespace torchrepro::collector {

// A device reports a fault late, perhaps some steps after the kernel that had it. This adds the
// facts that bound the step of that kernel, from the marks that the device wrote before it died.
// It adds nothing if the events have no marks.
void add_fault_steps(const JournalReader& journal, const journal::EventRange& range, Facts& facts);

}  // namespace torchrepro::collector
