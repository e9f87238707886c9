#pragma once

#include <functional>

#include "formats/trace.h"
#include "recorder/harvest/journal_reader.h"

namespace torchrepro::harvest {

// Gives bytes that the journal lacks, from the process itself. The blob may turn out to be lost.
using LateReader = std::function<Blob(const journal::Version&, const journal::Region&)>;

// Turns a journal's events into ops. The capture's blobs point into the journal.
// Every op that raised is marked as caught: how the process ended is not decided here.
Capture assemble(const JournalReader& journal, const LateReader& read_late);

}  // namespace torchrepro::harvest
