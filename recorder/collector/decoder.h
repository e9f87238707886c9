#pragma once

#include <unordered_map>

#include "formats/trace.h"
#include "recorder/collector/journal_reader.h"

namespace torchrepro::collector {

// Decodes a journal's definitions and tagged values, in the collector's process. A storage, an
// operator, a frame or a loader is added to the capture when it is first referred to, so the
// capture holds only those that its ops use.
class Decoder {
 public:
  // Reads the definitions, and adds the journal's facts to the capture.
  Decoder(const JournalReader& journal, Capture& capture);

  Value value(Cursor& in, int depth = 0);
  View view(Cursor& in);
  std::vector<Value> values(Cursor& in);

  Device device(int8_t type, int8_t index);
  // These functions translate an id in the journal into the corresponding number in the capture.
  uint32_t operator_id(uint32_t journal_id);
  uint32_t frame(uint32_t journal_id);
  uint32_t loader(uint32_t journal_id);
  // Returns the storage's index in the capture, or nothing if no decoded view uses the storage.
  [[nodiscard]] std::optional<uint32_t> known_storage(uint64_t journal_id) const;
  // Returns the bytes of a journal::Graph and of the data that follows it.
  [[nodiscard]] Bytes graph(uint32_t journal_id) const;

 private:
  View untagged_view(Cursor& in);
  Sparse sparse(Cursor& in);

  Capture& capture_;
  std::unordered_map<int8_t, std::string> device_names_;
  std::unordered_map<uint32_t, Operator> defined_operators_;
  std::vector<Frame> defined_frames_;
  std::vector<std::string> defined_loaders_;
  std::multimap<uint32_t, std::span<const std::byte>> graph_parts_;
  std::unordered_map<uint64_t, uint32_t> storages_;
  std::unordered_map<uint32_t, uint32_t> operators_;
  std::unordered_map<uint32_t, uint32_t> frames_;
  std::unordered_map<uint32_t, uint32_t> loaders_;
};

}  // namespace torchrepro::collector
