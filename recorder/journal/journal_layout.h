#pragma once

// The layout of a journal's memory, which the recorder writes in the job's process and the
// collector reads from another process. The memory holds no pointer to follow, and is valid at
// every instant: a record exists once its segment's `used` covers the record.
//
// A Header is followed by segments of equal size, which hold the records. Each segment belongs to
// one of two logs. The log of definitions is never trimmed. In the log of events the oldest
// segments are reused, unless a PendingError or a CaptureRequest needs them.

#include "recorder/journal/journal_header.h"
#include "recorder/journal/journal_records.h"
