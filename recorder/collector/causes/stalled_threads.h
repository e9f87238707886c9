#pragma once

#include "formats/cause.h"
#include "recorder/collector/journal_reader.h"
#include "recorder/journal/thread_lines.h"

// Asks a process that runs no op where its threads are. The Collector calls these functions.
namespace torchrepro::collector {

struct StalledThreads {
  std::vector<protocol::ThreadLines> own;
  std::vector<protocol::ThreadLines> loader_workers;  // The main thread of each worker.
  // Some thread is in the loop from which the process began its last backward pass. Otherwise the
  // training may be over, as in an idle notebook or server.
  bool is_in_training_loop = false;
};

// `collector` is the name of the collector's socket. Returns nothing if the process does not
// answer.
std::optional<StalledThreads> ask_for_threads(const std::string& collector,
                                              const JournalReader& journal);

// Adds the threads' frames to the capture.
std::vector<Stall::Thread> add_threads(Capture& capture, const StalledThreads& threads);

}  // namespace torchrepro::collector
