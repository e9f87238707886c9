#pragma once

#include "recorder/recorder.h"

// Recording from inside a program. The Python and C++ APIs are built on this, in the job's process.
namespace torchrepro::recorder {

// A recording that the program itself starts and ends. A Block starts its own collector process, so
// that a crash inside the block still leaves a capture. Inside another recording it does nothing.
class Block {
 public:
  struct Report {
    std::string capture;  // The capture's path, or empty.
    std::string text;     // What `torchrepro record` would print.
  };

  // Starts the collector and the recording. If that fails, it warns once and the program goes on.
  Block(const std::string& folder, const Options& options, const Facts& facts, FrameSource frames);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { end(); }

  // Ends a block that raised no exception. The report is empty unless a device has died in the
  // block or the block has made a capture request.
  Report end();
  // Ends a block that raised this exception, and waits for the collector's report.
  Report fail(const Exception& exception);

 private:
  [[nodiscard]] bool is_ours() const;
  Report await_report();
  void reap();

  int owner_ = 0;
  int collector_ = 0;
  GuardedDescriptor report_;
};

}  // namespace torchrepro::recorder
