#pragma once

#include "recorder/recorder.h"

// Recording from inside a program: what the Python and C++ APIs are built on, in the job's process.
namespace torchrepro::recorder {

// A recording that the program itself starts and ends. It starts a collector process of its own, so
// that a crash inside it still leaves a capture. Inside another recording it does nothing.
class Block {
 public:
  struct Report {
    std::string capture;  // Its path, or empty.
    std::string text;     // What `torchrepro record` would print.
  };

  // Throws InputError for bad options. If it cannot record, it warns once and the program goes on.
  Block(const std::string& folder, const Options& options, const Facts& facts, FrameSource frames);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { end(); }

  // The report is empty unless a device has died in the block, and its error was caught.
  Report end();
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
