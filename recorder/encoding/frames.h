#pragma once

#include <cstdint>
#include <string>
#include <vector>

// How the recorder reads a thread's call stack. The Python extension provides the functions, so the
// recorder itself does not depend on Python.
namespace torchrepro::recorder {

// A place in running code, which is cheap to read and to compare.
struct RawFrame {
  const void* code;  // The code, or the object whose method the code is.
  uint64_t place;    // The instruction, mixed with whatever else identifies the frame.
};

struct SourceLine {
  std::string file;
  std::string function;
  int32_t line = 0;
  std::string text;  // Set only for code that is in no file, such as a notebook's cell.
  // The called module's path. A leading dot makes it relative to the enclosing module.
  std::string module;
};

struct RawStack {
  uint64_t hash = 0;  // The hash of the frames that `walk` would return. 0 if there are none.
  // Identifies the exception that the thread is handling, among all live exceptions. 0 if none.
  uint64_t handled_exception = 0;
};

// The functions that read the calling thread's stack. Only `describe` may take the GIL.
struct FrameSource {
  RawStack (*identify)(size_t most_frames) = nullptr;
  size_t (*walk)(RawFrame* innermost_first, size_t capacity) = nullptr;  // Returns the depth.
  // Returns a frame's line. For generated code, returns the lines that the code was generated from,
  // the outermost first.
  std::vector<SourceLine> (*describe)(size_t depth) = nullptr;
  // Returns the depth of the innermost frame in the user's own code, or 0 if there is no such frame
  // among the innermost `most` frames.
  size_t (*own_code_depth)(size_t most) = nullptr;
};

}  // namespace torchrepro::recorder
