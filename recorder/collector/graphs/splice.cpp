#include <algorithm>
#include <set>
#include <utility>

#include "base/debug_log.h"
#include "formats/kernel_launch.h"
#include "pytorch/ops/inductor_recompose.h"
#include "pytorch/ops/names.h"
#include "recorder/collector/graphs/cached_lines.h"
#include "recorder/collector/graphs/compiled_ops.h"
#include "recorder/collector/graphs/graphs.h"

namespace torchrepro::collector {
namespace {

// If the graphs have more ops than this in total, the earliest launches stay opaque.
constexpr int64_t kMostSplicedOps = 400'000;

// The arguments and results of a launch in the journal: see
// recorder/interception/kernel_launches.cpp.
struct GraphEntry {
  KernelLaunch launch;
  int64_t graph = 0;
  Value::List results;
};

GraphEntry entry_of(const Capture& capture, const Op& op) {
  return {launch_of(capture, op).value(),
          std::get<int64_t>(find_argument(capture, op, "graph")->data),
          op.results.empty() ? Value::List() : std::get<Value::List>(op.results[0].data)};
}

std::set<uint32_t> storages_in(const Value::List& values) {
  std::set<uint32_t> storages;
  for_each_view(values, [&](const View& view) { storages.insert(view.storage); });
  return storages;
}

bool same_layout(const View& one, const View& other) {
  if (one.dtype != other.dtype || one.offset != other.offset || one.sizes != other.sizes ||
      one.conjugate != other.conjugate || one.negative != other.negative) {
    return false;
  }
  for (size_t dim = 0; dim < one.sizes.size(); ++dim) {
    if (one.sizes[dim] > 1 && one.strides[dim] != other.strides[dim]) return false;
  }
  return true;
}

int64_t op_count(const Graph& graph) {
  if (std::holds_alternative<Graph::Triton>(graph.body)) return 0;
  const auto* cuda_graph = std::get_if<Graph::CudaGraph>(&graph.body);
  return cuda_graph != nullptr
             ? std::ssize(cuda_graph->ops)
             : std::ranges::count(std::get<Graph::Compiled>(graph.body).text, '\n');
}

// Replaces launches by their graphs' ops. The recorder gave a new storage to everything that a
// graph wrote. So later ops are renamed to use the storages in which the graph's ops leave those
// bytes.
class Splicer {
 public:
  Splicer(Capture& capture, const Graphs& graphs)
      : capture_(capture), graphs_(graphs), builder_(capture) {}

  void run() && {
    std::vector<Op> recorded = std::exchange(capture_.ops, {});
    size_t first = recorded.size();
    for (int64_t ops = 0; first > 0; --first) {
      const Graph* graph = graph_of(recorded[first - 1]);
      ops += graph != nullptr ? op_count(*graph) : 0;
      if (ops > kMostSplicedOps) break;
    }
    for (size_t i = 0; i < recorded.size(); ++i) {
      rename_storages(recorded[i]);
      add(std::move(recorded[i]), /*has_room=*/i >= first);
    }
  }

 private:
  [[nodiscard]] const Graph* graph_of(const Op& op) const {
    if (!is_opaque_launch(capture_, op)) return nullptr;
    const auto found = graphs_.find(std::get<int64_t>(find_argument(capture_, op, "graph")->data));
    return found != graphs_.end() ? &found->second : nullptr;
  }

  void rename(View& view) const {
    if (const auto found = renamed_.find(view.storage); found != renamed_.end())
      view.storage = found->second;
  }

  void rename_storages(Op& op) {
    for (auto& snapshot : op.snapshots) {
      if (snapshot.kind == SnapshotKind::kInput && outputs_.contains(snapshot.view.storage))
        snapshot.kind = SnapshotKind::kDerived;
    }
    for_each_view_in_op(op, [&](View& view) { rename(view); });
    std::erase_if(op.snapshots, [&](const Snapshot& one) { return move_to_mask_producer(one); });
    for_each_write(capture_, op, [&](const View& view) { random_masks_.erase(view.storage); });
  }

  // Moves the snapshot of a random mask to the op after the mask's producer. Dropout's mask was
  // saved when the backward pass read it, but the forward pass needs the mask too.
  bool move_to_mask_producer(const Snapshot& snapshot) {
    const auto found = random_masks_.find(snapshot.view.storage);
    if (found == random_masks_.end() || found->second + 1 >= capture_.ops.size()) return false;
    capture_.ops[found->second + 1].snapshots.push_back(snapshot);
    random_masks_.erase(found);
    return true;
  }

  void note_random_masks(size_t first) {
    bool has_drawn = false;
    for (size_t index = first; index < capture_.ops.size(); ++index) {
      has_drawn |= capture_.ops[index].random;
      for_each_write(capture_, capture_.ops[index], [&](const View& view) {
        if (has_drawn && view.dtype == DType::kBool) random_masks_[view.storage] = index;
      });
    }
  }

  void use_storage(uint32_t recorded, uint32_t spliced) {
    if (recorded == spliced) return;
    renamed_[recorded] = spliced;
    Storage& storage = capture_.storages[spliced];
    storage.weight |= capture_.storages[recorded].weight;
    storage.alignment = capture_.storages[recorded].alignment;
    storage.journal_id = capture_.storages[recorded].journal_id;
    storage.addresses = capture_.storages[recorded].addresses;
    if (!storage.weight) outputs_.insert(recorded);
  }

  void add(Op op, bool has_room) {
    if (!is_opaque_launch(capture_, op)) return capture_.ops.push_back(std::move(op));
    GraphEntry entry = entry_of(capture_, op);
    const Graph* graph = graph_of(op);
    if (const auto* triton =
            graph != nullptr ? std::get_if<Graph::Triton>(&graph->body) : nullptr) {
      entry.launch.triton.kernel = triton->kernel;
      outputs_.merge(storages_in(entry.results));
      return keep(std::move(op), entry);
    }
    const auto* compiled = graph != nullptr ? std::get_if<Graph::Compiled>(&graph->body) : nullptr;
    // If the job caught the launch's error, it is unknown how much of the graph ran.
    if (graph == nullptr || op.ending == Ending::kCaught) return keep(std::move(op), entry);
    const ParsedGraph* parsed = compiled != nullptr && has_room ? parse(entry, *graph) : nullptr;
    if (!has_room || (compiled != nullptr && parsed == nullptr)) {
      entry.launch.description += has_room ? " (this torch writes its graph in another form)"
                                           : " (the capture has no room for its ops)";
      return keep(std::move(op), entry);
    }

    const size_t first = capture_.ops.size();
    capture_.graph_runs.push_back(
        {compiled != nullptr ? GraphRun::Kind::kCompiled : GraphRun::Kind::kCudaGraph, op.frame,
         op.ending == Ending::kReturned});
    op.graph_run = capture_.graph_runs.size();
    if (parsed != nullptr) {
      add_compiled(op, entry, *parsed);
    } else {
      add_cuda_graph(op, entry, *graph);
    }
    if (op.ending != Ending::kReturned || capture_.ops.size() == first) {
      Op ending = builder_.opaque_launch(op, entry.launch, {});
      ending.ending = op.ending;
      ending.error = op.error;
      ending.error_kind = op.error_kind;
      capture_.ops.push_back(std::move(ending));
    }
    move_snapshots_to_ops(op, first);
    note_random_masks(first);
  }

  void keep(Op op, const GraphEntry& entry) {
    // Inside a CUDA graph, a tensor that the launch writes to keeps its storage.
    const auto inputs = storages_in(entry.launch.inputs);
    Value::List written;
    for_each_view(entry.results, [&](const View& view) {
      if (op.graph_run != 0 && inputs.contains(view.storage)) written.push_back({view});
    });
    KernelLaunch launch = entry.launch;
    launch.written = std::move(written);
    const Op stored = builder_.opaque_launch(op, std::move(launch), entry.results);
    op.operator_id = stored.operator_id;
    op.arguments = stored.arguments;
    op.extremes.clear();
    capture_.ops.push_back(std::move(op));
  }

  // Returns the traced lines of all graphs. A backward graph has no call sites, and takes its lines
  // from some forward graph.
  const std::vector<TracedLine>& all_traced_lines() {
    if (traced_lines_) return *traced_lines_;
    auto& lines = traced_lines_.emplace();
    for (const auto& [id, graph] : graphs_) {
      const auto* compiled = std::get_if<Graph::Compiled>(&graph.body);
      if (compiled == nullptr) continue;
      const CallSites sites(compiled->call_sites);
      lines.insert(lines.end(), sites.lines().begin(), sites.lines().end());
    }
    return lines;
  }

  const ParsedGraph* parse(const GraphEntry& entry, const Graph& graph) {
    const auto [found, added] = parsed_.try_emplace(entry.graph);
    auto& parsed = found->second;
    const auto& [text, call_sites, constants] = std::get<Graph::Compiled>(graph.body);
    if (auto read = added ? parse_graph(text) : std::nullopt) {
      parsed = ParsedGraph{std::move(*read), CallSites(call_sites), constants, graph.written};
      const auto& own = parsed->call_sites.lines();
      update_cached_lines(parsed->text, own.empty() ? all_traced_lines() : own);
    }
    if (!parsed) return nullptr;
    const auto& [inputs, nodes, outputs] = parsed->text;
    const auto is_input = [&](int64_t index) { return index < std::ssize(entry.launch.inputs); };
    const bool fits =
        inputs.size() + constants.size() == entry.launch.inputs.size() &&
        std::ranges::all_of(graph.written, is_input) &&
        (entry.results.empty() || outputs.size() + graph.written.size() == entry.results.size());
    return fits ? &*parsed : nullptr;
  }

  void add_compiled(const Op& op, const GraphEntry& entry, const ParsedGraph& graph) {
    const size_t first_own_storage = capture_.storages.size();
    CompiledOps made = ops_of_call(graph, op, entry.launch.inputs, builder_);
    capture_.graph_runs[op.graph_run - 1].dynamic = made.dynamic;
    std::ranges::move(made.ops, std::back_inserter(capture_.ops));
    if (entry.results.empty()) return;
    for (size_t i = 0; i < graph.written.size(); ++i) {
      const auto* before = entry.launch.inputs[graph.written[i]].as<View>();
      const auto* after = entry.results[made.outputs.size() + i].as<View>();
      if (before != nullptr && after != nullptr) use_storage(after->storage, before->storage);
    }
    const auto inputs = storages_in(entry.launch.inputs);
    std::map<uint32_t, std::vector<std::pair<View, Value>>> by_storage;
    for (size_t i = 0; i < made.outputs.size(); ++i) {
      if (entry.results[i].as<View>() == nullptr) continue;
      View output = *entry.results[i].as<View>();
      rename(output);
      if (!inputs.contains(output.storage))
        by_storage[output.storage].emplace_back(output, made.outputs[i]);
    }
    std::set<uint32_t> taken;
    for (const auto& [storage, outputs] : by_storage) {
      const auto* first = outputs[0].second.as<View>();
      const auto has_recorded_layout = [&](const std::pair<View, Value>& output) {
        const auto* view = output.second.as<View>();
        return view != nullptr && view->storage == first->storage &&
               same_layout(*view, output.first);
      };
      // Inside a CUDA graph, the storages of later ops are not renamed, so the output is copied.
      if (depth_ == 0 && first != nullptr && first->storage >= first_own_storage &&
          std::ranges::all_of(outputs, has_recorded_layout) &&
          taken.insert(first->storage).second) {
        use_storage(storage, first->storage);
        continue;
      }
      outputs_.insert(storage);
      for (const auto& [output, value] : outputs) add_copy(op, entry, output, value);
    }
  }

  void add_copy(const Op& op, const GraphEntry& entry, const View& to, const Value& from) {
    const auto* view = from.as<View>();
    const bool fits =
        view != nullptr && view->sizes == to.sizes && byte_count(to) <= extent(to).size();
    auto copy = fits ? ops::bind_call(ops::copy_call(to, *view)) : std::nullopt;
    if (!copy)
      return capture_.ops.push_back(builder_.opaque_launch(
          op, {entry.launch.kind, "an output of " + entry.launch.description, {from}}, {{to}}));
    Op& added = capture_.ops.emplace_back(in_place_of(op));
    added.operator_id = builder_.add_operator(copy->op);
    added.arguments = std::move(copy->arguments);
    added.results = std::move(copy->results);
  }

  void add_cuda_graph(const Op& launch, const GraphEntry& entry, const Graph& graph) {
    const auto& cuda_graph = std::get<Graph::CudaGraph>(graph.body);
    std::map<uint64_t, uint32_t> storages;  // The key is the storage's number in the graph.
    for (size_t number = 0; number < entry.launch.inputs.size(); ++number) {
      if (const auto* input = entry.launch.inputs[number].as<View>())
        storages[number] = input->storage;
    }
    const auto move_to_launch = [&](View& view) {
      const Storage then = capture_.storages[view.storage];
      const auto number = cuda_graph.numbers.find(view.storage);
      const auto [found, added] = storages.try_emplace(
          number != cuda_graph.numbers.end() ? number->second : ~uint64_t{view.storage});
      if (added) {
        found->second = builder_.add_storage(then.device);
        capture_.storages.back().alignment = then.alignment;
        capture_.storages.back().addresses = then.addresses;
      }
      view.storage = found->second;
    };
    ++depth_;
    for (Op op : cuda_graph.ops) {
      for_each_view_in_op(op, move_to_launch);
      op.step = launch.step;
      op.on_other_thread = launch.on_other_thread;
      op.graph_run = launch.graph_run;
      op.serial = launch.serial;
      add(std::move(op), /*has_room=*/true);
    }
    --depth_;
    for (size_t i = 0; i < std::min(graph.written.size(), entry.results.size()); ++i) {
      const auto* after = entry.results[i].as<View>();
      const auto found = storages.find(graph.written[i]);
      if (after != nullptr && found != storages.end()) use_storage(after->storage, found->second);
    }
  }

  // Moves each snapshot and batch tensor of the launch to the first op that uses its storage, as in
  // eager code.
  void move_snapshots_to_ops(const Op& entry, size_t first) {
    std::unordered_map<uint32_t, size_t> first_use;
    for (size_t index = first; index < capture_.ops.size(); ++index) {
      for_each_view(capture_.ops[index].arguments,
                    [&](const View& view) { first_use.try_emplace(view.storage, index); });
    }
    const auto op_for = [&](const View& view) -> Op& {
      return capture_.ops[first_use.try_emplace(view.storage, first).first->second];
    };
    for (const auto& snapshot : entry.snapshots)
      op_for(snapshot.view).snapshots.push_back(snapshot);
    for (const auto& tensor : entry.batch) op_for(tensor.view).batch.push_back(tensor);
  }

  Capture& capture_;
  const Graphs& graphs_;
  TraceBuilder builder_;
  std::map<int64_t, std::optional<ParsedGraph>> parsed_;
  std::optional<std::vector<TracedLine>> traced_lines_;
  std::unordered_map<uint32_t, uint32_t> renamed_;
  std::set<uint32_t> outputs_;  // The recorded storages that spliced ops or Triton kernels fill.
  // Maps the storage of each random mask to the index of the op that produced it.
  std::unordered_map<uint32_t, size_t> random_masks_;
  int depth_ = 0;  // How many CUDA graphs enclose the current op.
};

}  // namespace

void splice_graphs(Capture& capture, const Graphs& graphs) {
  if (std::ranges::count(capture.operators, kKernelLaunchOperator, &Operator::name) == 0) return;
  Splicer(capture, graphs).run();
  debug_log("{} runs of graphs are replaced by their ops", capture.graph_runs.size());
}

}  // namespace torchrepro::collector
