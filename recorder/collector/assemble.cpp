#include "recorder/collector/assemble.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "formats/facts.h"
#include "formats/kernel_launch.h"
#include "pytorch/device/extremes.h"
#include "recorder/collector/decoder.h"
#include "recorder/collector/graphs/rewritten_frames.h"
#include "recorder/journal/strided_bytes.h"

namespace torchrepro::collector {
namespace {

using journal::Kind;
using Pieces = std::vector<std::span<const std::byte>>;

Blob blob_of(Pieces pieces) {
  std::vector<int64_t> ends;
  for (const auto piece : pieces)
    ends.push_back((ends.empty() ? 0 : ends.back()) + std::ssize(piece));
  const int64_t size = ends.empty() ? 0 : ends.back();
  return {size, [pieces = std::move(pieces), ends](int64_t offset, std::span<std::byte> into) {
            for (auto i = std::ranges::upper_bound(ends, offset) - ends.begin(); !into.empty();
                 ++i) {
              const auto rest = pieces[i].last(ends[i] - offset);
              const size_t count = std::min(rest.size(), into.size());
              std::memcpy(into.data(), rest.data(), count);
              into = into.subspan(count);
              offset += static_cast<int64_t>(count);
            }
          }};
}

Blob part_of(Blob whole, int64_t begin, int64_t size) {
  if (whole.empty()) return {};
  require_intact(begin >= 0 && size >= 0 && size <= whole.size() - begin);
  return {size, [whole = std::move(whole), begin](int64_t offset, std::span<std::byte> into) {
            whole.read(begin + offset, into);
          }};
}

// Converts an index that counts over only `dims`, in that order, into a row-major index of the
// whole tensor.
int64_t row_major_index(int64_t index, const Shape& dims, const Shape& sizes) {
  const Shape strides = contiguous_strides(sizes);
  int64_t found = 0;
  for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
    require_intact(*dim >= 0 && *dim < std::ssize(sizes) && sizes[*dim] > 0);
    found += index % sizes[*dim] * strides[*dim];
    index /= sizes[*dim];
  }
  return found;
}

class Assembler {
 public:
  Assembler(const JournalReader& journal, const journal::EventRange& range, uint32_t failed_thread,
            ReadsAfterFailure* reads, bool whole_range)
      : capture_{.collectives = journal.collectives()},
        header_(journal.header()),
        decoder_(journal, capture_),
        events_(events_to_keep(journal, range,
                               whole_range || capture_.facts.contains(facts::kWatchesNan))),
        reads_(reads),
        failed_thread_(failed_thread) {}

  Assembled run() && {
    find_completed_fences();
    for (current_event_ = 0; current_event_ < events_.size(); ++current_event_)
      handle(events_[current_event_].kind, Cursor(events_[current_event_].body));
    for (auto& [serial, op] : open_ops_) capture_.ops.push_back(std::move(op));
    // A failed thread that ran no op may be a kernel's worker thread. In that case, an op on any
    // thread may be the cause.
    if (failed_thread_ != journal::kMainThread && !failed_thread_ran_ops_) {
      for (auto& op : capture_.ops) op.on_other_thread = false;
    }
    for (auto& call : capture_.collectives) call.frame = decoder_.frame(call.frame);
    auto clues =
        journal::read_clues(header_, [&](uint32_t frame) { return decoder_.frame(frame); });
    return {std::move(capture_), std::move(graphs_), std::move(positions_), std::move(scopes_),
            std::move(clues)};
  }

 private:
  void find_completed_fences() {
    for (size_t i = 0; i < events_.size(); ++i) {
      if (events_[i].kind != Kind::kFence) continue;
      const auto fence = Cursor(events_[i].body).get<journal::Fence>();
      if (fence.word == journal::kFence) completed_before_[fence.stream] = i;
    }
  }

  void handle(Kind kind, Cursor in) {
    if (kind == Kind::kWindow) {
      capture_.facts[std::string(facts::kThreads)] =
          std::to_string(in.get<journal::Window>().threads);
    } else if (kind == Kind::kBegin) {
      begin(in);
    } else if (kind == Kind::kBatchedCopy) {
      const auto copy = in.get<journal::BatchedCopy>();
      batched_copies_[copy.id] = following_bytes(copy.stream, copy.size);
    } else if (kind == Kind::kLive) {
      read_live_tensors(in);
    } else if (kind == Kind::kLosses) {
      read_losses(in);
    } else if (kind == Kind::kFunction) {
      const auto start = in.get<journal::FunctionStart>();
      scopes_[start.scope].function = {in.text(), start.is_backward, decoder_.frame(start.frame),
                                       start.step};
    } else if (kind == Kind::kNovelty) {
      auto& novelties = scopes_[in.get<uint64_t>()].novelties;
      novelties.push_back(in.get<Novelty>());
    } else if (kind == Kind::kFreedMemory) {
      auto use = in.get<journal::FreedUse>();
      use.operator_id = decoder_.operator_id(use.operator_id);
      use.used_at = decoder_.frame(use.used_at);
      use.freed_at = decoder_.frame(use.freed_at);
      scopes_[use.launch].freed = use;
    } else if (kind == Kind::kInCudaGraph) {
      open_ops_.erase(in.get<uint64_t>());
    } else if (kind != Kind::kPiece && kind != Kind::kFence && kind != Kind::kTrainingStep &&
               kind != Kind::kGenerators) {
      // Every other event starts with its op's number. The op is unknown if it began in a dropped
      // window.
      const auto op = open_ops_.find(Cursor(in).get<uint64_t>());
      if (op == open_ops_.end()) return;
      if (kind == Kind::kSave) return add_snapshot(op->second, in.get<journal::Save>());
      in.get<uint64_t>();
      add(op->second, kind, in);
      if (op->second.ending != Ending::kUnfinished) {
        positions_[op->first] = capture_.ops.size();
        capture_.ops.push_back(std::move(op->second));
        open_ops_.erase(op);
      }
    }
  }

  void begin(Cursor& in) {
    const auto begin = in.get<journal::Begin>();
    Op& op = open_ops_[begin.op];
    op.serial = begin.op;
    op.node = begin.node;
    op.operator_id = decoder_.operator_id(begin.operator_id);
    op.arguments = decoder_.values(in);
    require_intact(op.arguments.size() == operator_of(capture_, op).parameters.size());
    op.ending = Ending::kUnfinished;
    op.phase = begin.phase;
    op.step = begin.step;
    op.frame = decoder_.frame(begin.frame);
    op.settings = begin.settings;
    op.default_dtype = static_cast<DType>(begin.default_dtype);
    op.random = begin.random;
    // Autograd runs a device's backward ops on a separate thread, while the caller waits.
    op.on_other_thread = begin.thread != failed_thread_ && begin.phase != Phase::kBackward;
    failed_thread_ran_ops_ |= begin.thread == failed_thread_ && begin.phase != Phase::kBackward;
    if (begin.phase != Phase::kBackward) {
      if (begin.node != 0) node_frames_[begin.node] = op.frame;
    } else if (is_traced_line(capture_, op.frame)) {
      op.forward_frame = op.frame;  // A compiled backward graph knows each op's forward line.
    } else if (const auto made = node_frames_.find(begin.node); made != node_frames_.end()) {
      op.forward_frame = made->second;
    }
    if (is_opaque_launch(capture_, op))
      read_graph(std::get<int64_t>(find_argument(capture_, op, "graph")->data));
  }

  void read_graph(int64_t id) {
    if (id == 0 || graphs_.contains(id)) return;
    const Bytes body = decoder_.graph(id);
    Cursor in(body);
    const auto [kind, written] = in.get<journal::Graph>();
    Graph& graph = graphs_[id] = {in.integers(written)};
    if (kind == journal::Graph::Kind::kCudaGraph) {
      graph.body = read_cuda_graph(in);
      return;
    }
    if (kind == journal::Graph::Kind::kTriton) {
      graph.body = read_triton_kernel(in);
      return;
    }
    Graph::Compiled compiled{in.text(), in.text()};
    while (!in.done()) compiled.constants.push_back(in.text());
    graph.body = std::move(compiled);
  }

  Graph::Triton read_triton_kernel(Cursor& in) {
    TritonKernel kernel{in.text(), in.text()};
    for (auto count = in.get<uint32_t>(); count > 0; --count)
      kernel.parts.push_back({in.get<int>(), in.text(), in.get<int>()});
    while (!in.done()) kernel.parameters.push_back({in.text(), in.get<Access>()});
    capture_.triton_kernels.push_back(std::move(kernel));
    return {std::ssize(capture_.triton_kernels)};
  }

  Graph::CudaGraph read_cuda_graph(Cursor& in) {
    const bool has_conclusive_marks = in.get<bool>();
    std::vector<journal::GraphStorage> storages;
    for (auto count = in.get<uint32_t>(); count > 0; --count)
      storages.push_back(in.get<journal::GraphStorage>());
    // The graph's ops are decoded by the same code as the trace's ops, so the trace is set aside.
    auto ended = std::exchange(capture_.ops, {});
    auto open = std::exchange(open_ops_, {});
    while (!in.done()) {
      const auto record = in.get<journal::Record>();
      handle(record.kind, Cursor(in.take(record.size)));
    }
    open_ops_ = std::move(open);
    Graph::CudaGraph graph{std::exchange(capture_.ops, std::move(ended))};
    for (Op& op : graph.ops) op.serial_in_graph = has_conclusive_marks ? op.serial : 0;
    for (const auto& [id, number] : storages) {
      if (const auto storage = decoder_.known_storage(id)) graph.numbers[*storage] = number;
    }
    return graph;
  }

  void add_maker(Cursor& in) {
    const auto storage = decoder_.known_storage(in.get<uint64_t>());
    const uint32_t made_by = decoder_.operator_id(in.get<uint32_t>());
    if (!storage) return;
    capture_.storages[*storage].made_by = capture_.operators[made_by].name;
    capture_.storages[*storage].made_at = decoder_.frame(in.get<uint32_t>());
  }

  void add(Op& op, Kind kind, Cursor& in) {
    if (kind == Kind::kEnd) {
      op.results = decoder_.values(in);
      op.ending = Ending::kReturned;
    } else if (kind == Kind::kRaise) {
      op.error = in.text();
      op.ending = Ending::kCaught;
    } else if (kind == Kind::kRandom) {
      op.random_state = blob_of({in.rest()});
    } else if (kind == Kind::kBatch) {
      op.batch.push_back(read_batch(in));
    } else if (kind == Kind::kExtremes) {
      add_extremes(op, in);
    } else if (kind == Kind::kMaker) {
      add_maker(in);
    }
  }

  BatchTensor read_batch(Cursor& in) {
    const View view = decoder_.view(in);
    const auto batch = in.get<journal::Batch>();
    auto field = in.text();
    const auto reals = [&](uint32_t count) {
      std::vector<double> values;
      while (values.size() < count) values.push_back(in.get<double>());
      return values;
    };
    return {view,
            batch.dim,
            in.integers(batch.samples),
            {reals(batch.padding), reals(batch.inserted), batch.computed},
            static_cast<BatchTensor::Edit>(batch.edit),
            decoder_.frame(batch.edit_frame),
            std::move(field),
            decoder_.loader(batch.loader),
            batch.number};
  }

  void read_live_tensors(Cursor& in) {
    capture_.live.clear();
    for (auto count = in.get<uint32_t>(); count > 0; --count) {
      const auto live = in.get<journal::Live>();
      capture_.live.push_back(
          {decoder_.device(live.device_type, live.device_index), live.bytes, live.count,
           live.operator_id != 0 ? std::optional(decoder_.operator_id(live.operator_id))
                                 : std::nullopt,
           decoder_.frame(live.frame)});
    }
  }

  void read_losses(Cursor& in) {
    capture_.losses.clear();
    while (!in.done()) {
      const auto loss = in.get<journal::Loss>();
      capture_.losses.push_back(
          {loss.step, loss.value, decoder_.frame(loss.frame), loss.trained,
           std::isfinite(loss.learning_rate) ? std::optional(loss.learning_rate) : std::nullopt,
           decoder_.loader(loss.loader), in.integers(loss.samples)});
    }
  }

  // Returns the bytes in the pieces that follow the current event. The blob is empty if a piece is
  // missing, or if the device's copy has not completed.
  Blob following_bytes(uint32_t stream, int64_t size) {
    Pieces pieces;
    size_t next = current_event_ + 1;
    for (; next < events_.size() && events_[next].kind == Kind::kPiece; ++next) {
      pieces.push_back(events_[next].body);
    }
    const bool is_completed = stream == 0 || next <= completed_before_[stream] ||
                              std::ranges::all_of(pieces, journal::is_overwritten);
    auto bytes = blob_of(std::move(pieces));
    return is_completed && bytes.size() == size ? bytes : Blob();
  }

  void add_snapshot(Op& op, const journal::Save& save) {
    const auto storage = decoder_.known_storage(save.version.storage);
    if (!storage) return;
    capture_.storages[*storage].weight |= save.weight;
    const int64_t size = save.strided.size();
    Snapshot snapshot{save.kind, recorder::view_of(save.strided, *storage),
                      save.batched_copy != 0
                          ? part_of(batched_copies_[save.batched_copy], save.batched_at, size)
                          : following_bytes(save.stream, size)};
    auto& missing = missing_bytes_[*storage];
    if (!snapshot.bytes.empty()) {
      missing.clear();
    } else if (missing
                   .emplace(save.version.writes, save.strided.begin, save.strided.size(),
                            save.strided.end())
                   .second) {
      if (save.shared) snapshot.kind = SnapshotKind::kUnverified;
      if (reads_ != nullptr) snapshot.bytes = reads_->add_missing(save.version, save.strided);
    } else {
      return;
    }
    op.snapshots.push_back(std::move(snapshot));
  }

  void add_extremes(Op& op, Cursor& in) {
    const auto stream = in.get<uint32_t>();
    const View view = decoder_.view(in);
    const Shape dims = in.integers(in.get<uint32_t>());
    const Bytes slots = following_bytes(stream, device::ExtremesSearch::kResultSize).read_all();
    if (slots.empty()) return;
    const int64_t item = info(view.dtype).size;
    require_intact(item <= 8);
    Bytes values(slots.begin(), slots.begin() + item);
    values.insert(values.end(), slots.begin() + 8, slots.begin() + 8 + item);
    Cursor places{std::span<const std::byte>(slots).subspan(16)};
    const auto place = [&] { return row_major_index(places.get<int64_t>(), dims, view.sizes); };
    op.extremes.push_back({view, Blob(std::move(values)), place(), place()});
  }

  Capture capture_;
  Graphs graphs_;
  Scopes scopes_;
  const journal::Header& header_;
  Decoder decoder_;
  std::vector<Entry> events_;
  ReadsAfterFailure* reads_;  // May be null.
  uint32_t failed_thread_;
  bool failed_thread_ran_ops_ = false;
  size_t current_event_ = 0;
  std::map<uint64_t, Op> open_ops_;
  std::unordered_map<uint32_t, size_t> completed_before_;
  std::unordered_map<uint64_t, Blob> batched_copies_;
  std::unordered_map<uint64_t, size_t> positions_;
  std::unordered_map<uint64_t, uint32_t> node_frames_;
  // For each storage, the missing bytes that already have a snapshot. A later op that reads the
  // same bytes gets no second snapshot.
  std::unordered_map<uint32_t, std::set<std::tuple<uint64_t, int64_t, int64_t, int64_t>>>
      missing_bytes_;
};

}  // namespace

Assembled assemble(const JournalReader& journal, const journal::EventRange& range,
                   uint32_t failed_thread, ReadsAfterFailure* reads, bool whole_range) {
  return Assembler(journal, range, failed_thread, reads, whole_range).run();
}

}  // namespace torchrepro::collector
