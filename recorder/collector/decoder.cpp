#include "recorder/collector/decoder.h"

#include <algorithm>

#include "formats/sample_messages.h"
#include "recorder/collector/graphs/rewritten_frames.h"

namespace torchrepro::collector {
namespace {

using journal::Kind;
using journal::Tag;

Operator read_operator(Cursor& in) {
  Operator op{in.text(), in.text(), in.get<Effect>(), {}};
  for (auto count = in.get<uint32_t>(); count > 0; --count) {
    op.parameters.push_back({in.text(), in.get<Access>()});
  }
  return op;
}

Frame read_frame(Cursor& in) {
  Frame frame;
  frame.caller = in.get<uint32_t>();
  frame.line = in.get<int32_t>();
  frame.file = in.text();
  frame.function = in.text();
  frame.text = in.text();
  frame.module = in.text();
  return frame;
}

}  // namespace

Decoder::Decoder(const JournalReader& journal, Capture& capture) : capture_(capture) {
  for (const auto& [kind, body] : journal.entries(journal::Log::kDefinitions)) {
    Cursor in(body);
    if (kind == Kind::kFact) {
      auto key = in.text();
      capture.facts[key] = in.text();
      if (capture.facts[key].empty()) capture.facts.erase(key);
    } else if (kind == Kind::kDeviceName) {
      const auto type = in.get<int8_t>();
      device_names_[type] = in.text();
    } else if (kind == Kind::kOperator) {
      const auto id = in.get<uint32_t>();
      defined_operators_[id] = read_operator(in);
    } else if (kind == Kind::kLoader) {
      defined_loaders_.push_back(in.text());
    } else if (kind == Kind::kGraph) {
      const auto id = in.get<uint32_t>();
      graph_parts_.emplace(id, in.rest());
    } else if (kind == Kind::kFrame) {
      defined_frames_.push_back(read_frame(in));
      require_intact(defined_frames_.back().caller < defined_frames_.size());
    }
  }
}

uint32_t Decoder::operator_id(uint32_t journal_id) {
  const auto [entry, added] = operators_.try_emplace(journal_id, capture_.operators.size());
  if (added) {
    require_intact(defined_operators_.contains(journal_id));
    capture_.operators.push_back(defined_operators_[journal_id]);
  }
  return entry->second;
}

uint32_t Decoder::frame(uint32_t journal_id) {
  if (journal_id == 0) return 0;
  if (const auto found = frames_.find(journal_id); found != frames_.end()) return found->second;
  require_intact(journal_id <= defined_frames_.size());
  Frame copy = defined_frames_[journal_id - 1];
  copy.caller = frame(copy.caller);
  if (copy.caller != 0 && is_generated(capture_.frames[copy.caller - 1]))
    copy.caller = caller_of_rewritten(capture_, copy.caller, copy).value_or(copy.caller);
  for (uint32_t outer = copy.caller; outer != 0 && copy.module.starts_with('.');) {
    const Frame& enclosing = capture_.frames[outer - 1];
    copy.module.insert(0, enclosing.module);
    outer = enclosing.caller;
  }
  if (copy.module.starts_with('.')) copy.module.erase(0, 1);
  capture_.frames.push_back(std::move(copy));
  return frames_[journal_id] = capture_.frames.size();
}

uint32_t Decoder::loader(uint32_t journal_id) {
  if (journal_id == 0) return 0;
  require_intact(journal_id <= defined_loaders_.size());
  const auto [entry, added] = loaders_.try_emplace(journal_id, capture_.loaders.size() + 1);
  if (added)
    capture_.loaders.push_back(
        from_line<Loader>(defined_loaders_[journal_id - 1]).value_or(Loader()));
  return entry->second;
}

std::optional<uint32_t> Decoder::known_storage(uint64_t journal_id) const {
  const auto found = storages_.find(journal_id);
  return found == storages_.end() ? std::nullopt : std::optional(found->second);
}

Bytes Decoder::graph(uint32_t journal_id) const {
  Bytes body;
  for (auto [part, end] = graph_parts_.equal_range(journal_id); part != end; ++part)
    body.insert(body.end(), part->second.begin(), part->second.end());
  return body;
}

Device Decoder::device(int8_t type, int8_t index) {
  const auto name = device_names_.find(type);
  return {name == device_names_.end() ? "unknown" : name->second, index};
}

View Decoder::untagged_view(Cursor& in) {
  const auto tensor = in.get<journal::Tensor>();
  const uint64_t address = tensor.address;
  const auto [entry, added] = storages_.try_emplace(tensor.storage, capture_.storages.size());
  if (added) {
    capture_.storages.push_back({.device = device(tensor.device_type, tensor.device_index),
                                 .alignment = static_cast<uint8_t>(address),
                                 .journal_id = tensor.storage});
  }
  auto& addresses = capture_.storages[entry->second].addresses;
  if (address != 0 && std::ranges::count(addresses, address) == 0) addresses.push_back(address);
  require_intact(dtype_from_code(tensor.dtype).has_value());
  return {entry->second,
          static_cast<DType>(tensor.dtype),
          tensor.offset,
          in.integers(tensor.dims),
          in.integers(tensor.dims),
          tensor.conjugate,
          tensor.negative};
}

View Decoder::view(Cursor& in) {
  require_intact(in.get<Tag>() == Tag::kTensor);
  return untagged_view(in);
}

Sparse Decoder::sparse(Cursor& in) {
  Sparse sparse;
  sparse.layout = in.get<SparseLayout>();
  sparse.coalesced = in.get<bool>();
  sparse.sizes = in.integers(in.get<uint32_t>());
  for (auto count = in.get<uint32_t>(); count > 0; --count) sparse.parts.push_back(view(in));
  return sparse;
}

Value Decoder::value(Cursor& in, int depth) {
  switch (in.get<Tag>()) {
    case Tag::kNone: return {};
    case Tag::kFalse: return {false};
    case Tag::kTrue: return {true};
    case Tag::kInteger: return {in.get<int64_t>()};
    case Tag::kNatural: return {in.get<uint64_t>()};
    case Tag::kReal: return {in.get<double>()};
    case Tag::kComplex: return {in.get<std::complex<double>>()};
    case Tag::kText: return {in.text()};
    case Tag::kDevice: {
      const auto type = in.get<int8_t>();
      return {device(type, in.get<int8_t>())};
    }
    case Tag::kTensor: return {untagged_view(in)};
    case Tag::kSparse: return {sparse(in)};
    case Tag::kOpaque: return {Opaque{in.text()}};
    case Tag::kList: {
      require_intact(depth < 64);
      Value::List items;
      for (auto count = in.get<uint32_t>(); count > 0; --count)
        items.push_back(value(in, depth + 1));
      return {std::move(items)};
    }
  }
  require_intact(false);
  return {};
}

std::vector<Value> Decoder::values(Cursor& in) {
  std::vector<Value> values;
  while (!in.done()) values.push_back(value(in));
  return values;
}

}  // namespace torchrepro::collector
