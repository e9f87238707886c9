#pragma once

#include <cstdint>
#include <string>
#include <vector>

// How the recorder reads a thread's call stack. The Python extension provides the functions, so the
// recorder itself does not depend on Python.
namespace torchrepro::recorder {

// A place in running code, cheap to take and to compare.
struct RawFrame {
  const void* code;  // Or the object that the code is a method of.
  uint64_t place;    // The instruction, mixed with whatever else tells this frame from another.
};

struct SourceLine {
  std::string file;
  std::string function;
  int32_t line = 0;
  std::string text;    // Only for code that is in no file, such as a notebook's cell.
  std::string module;  // The module that it calls. With a leading dot, within the enclosing one.
};

struct RawStack {
  uint64_t hash = 0;  // Of the frames that a walk would give. 0 if there are none.
  // Tells the exception that the thread is handling from any other that is alive. 0 for none.
  uint64_t handled_exception = 0;
};

// How to read the calling thread's own stack. Only `describe` may take the GIL. It gives one line,
// or for generated code the lines that it was generated from, the outermost first.
struct FrameSource {
  RawStack (*identify)(size_t most_frames) = nullptr;
  size_t (*walk)(RawFrame* innermost_first, size_t capacity) = nullptr;  // Returns the depth.
  std::vector<SourceLine> (*describe)(size_t depth) = nullptr;
  // The depth of the innermost frame in the user's own code, or 0 if none is less deep than `most`.
  size_t (*own_code_depth)(size_t most) = nullptr;
};

}  // namespace torchrepro::recorder
