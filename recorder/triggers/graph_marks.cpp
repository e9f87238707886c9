#include "recorder/triggers/graph_marks.h"

namespace torchrepro::recorder {
namespace {

constexpr int kMarkedCallsOfKernel = 4;

}  // namespace

void GraphMarks::note_op(c10::Stream stream) {
  if (!stream_) stream_ = stream;
  are_conclusive_ &= stream == *stream_;
}

bool GraphMarks::open(uint64_t serial, uint64_t kernel) {
  const auto value = static_cast<uint32_t>(serial);
  if (!are_conclusive_ || !stream_ || ++calls_[kernel] > kMarkedCallsOfKernel ||
      !queue_.mark_in_graph(*stream_, value)) {
    return false;
  }
  open_scopes_.push_back(value);
  return true;
}

void GraphMarks::close() {
  if (!stream_ || open_scopes_.empty()) return;
  open_scopes_.pop_back();
  are_conclusive_ &= queue_.mark_in_graph(*stream_, open_scopes_.empty() ? 0 : open_scopes_.back());
}

}  // namespace torchrepro::recorder
