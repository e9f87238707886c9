#include "python/native/source_lines.h"

#include <Python.h>

#include "python/native/frames.h"

namespace torchrepro::python {
namespace {

// PyUnicode_AsUTF8 may allocate, which needs the GIL.
std::string utf8_of(PyObject* text) {
  std::string out;
  const auto put = [&](uint32_t byte) { out += static_cast<char>(byte); };
  for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text); ++i) {
    const uint32_t point = PyUnicode_READ_CHAR(text, i);
    if (point < 0x80 || (point >= 0xdc80 && point <= 0xdcff)) {  // Or a file name's raw byte.
      put(point & 0xffU);
      continue;
    }
    const unsigned tails = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    put((0xff80U >> tails & 0xffU) | point >> (6 * tails));
    for (unsigned tail = tails; tail-- > 0;) put(0x80U | (point >> (6 * tail) & 0x3fU));
  }
  return out;
}

size_t walk(recorder::RawFrame* frames, size_t capacity) {
  size_t count = 0;
  for (void* frame = torchrepro_current_frame(); frame != nullptr && count < capacity;
       frame = torchrepro_calling_frame(frame)) {
    const auto* code = static_cast<const PyCodeObject*>(torchrepro_frame_code(frame));
    // Code that was freed may have left its address to other code.
    const uint64_t identity = (reinterpret_cast<uintptr_t>(code->co_filename) * 31 +
                               reinterpret_cast<uintptr_t>(code->co_linetable)) /
                                  8 +
                              code->co_firstlineno;
    frames[count++] = {code,
                       identity << 32U | static_cast<uint32_t>(torchrepro_frame_offset(frame))};
  }
  return count;
}

recorder::SourceLine describe(const recorder::RawFrame& frame) {
  auto* code = static_cast<PyCodeObject*>(const_cast<void*>(frame.code));
  return {utf8_of(code->co_filename), utf8_of(code->co_qualname),
          PyCode_Addr2Line(code, static_cast<int32_t>(frame.place))};
}

}  // namespace

recorder::FrameSource frame_source() { return {walk, describe}; }

}  // namespace torchrepro::python
