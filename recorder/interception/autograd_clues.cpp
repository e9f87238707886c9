#include "recorder/interception/autograd_clues.h"

#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <map>

#include "base/debug_log.h"
#include "recorder/interception/op_context.h"

namespace torchrepro::recorder {
namespace {

using NodePointer = std::shared_ptr<torch::autograd::Node>;

// A node of a graph, and the node through which the graph's roots reach it.
struct Reached {
  NodePointer node;
  uint64_t from = 0;
};

// The keys descend, as in the order in which the engine runs the nodes of one thread.
using ReachedNodes = std::map<uint64_t, Reached, std::greater<>>;

uint64_t key_of(const torch::autograd::Node& node) {
  return node_key(node.thread_id(), node.sequence_nr());
}

// Leaves out the nodes that accumulate the leaves' gradients, which have no sequence number.
ReachedNodes nodes_behind(std::span<const at::Tensor> roots, size_t most_nodes) {
  ReachedNodes nodes;
  std::deque<Reached> waiting;
  for (const at::Tensor& root : roots) waiting.push_back({root.grad_fn()});
  for (; !waiting.empty() && nodes.size() < most_nodes; waiting.pop_front()) {
    const NodePointer node = waiting.front().node;
    if (!node || node->sequence_nr() == UINT64_MAX ||
        !nodes.emplace(key_of(*node), waiting.front()).second)
      continue;
    for (const auto& edge : node->next_edges()) waiting.push_back({edge.function, key_of(*node)});
  }
  return nodes;
}

const c10::StorageImpl* storage_behind(const at::Tensor& tensor) {
  return tensor.defined() && is_strided(*tensor.unsafeGetTensorImpl())
             ? tensor.storage().unsafeGetStorageImpl()
             : nullptr;
}

std::vector<const c10::StorageImpl*> storages_behind(std::span<const at::Tensor> tensors) {
  std::vector<const c10::StorageImpl*> storages(tensors.size());
  std::ranges::transform(tensors, storages.begin(), storage_behind);
  return storages;
}

}  // namespace

void note_backward_call() {
  // A checkpoint's inner pass is part of the outer pass.
  if (is_inside_backward()) return;
  with_recording([](Recording& recording) { recording.begin_backward_call(); });
}

void note_autograd_error(TrainingError error, std::span<const at::Tensor> roots,
                         const SavedTensorReader& read_saved) {
  constexpr size_t kMostNodes = 1'000'000;
  constexpr size_t kLongestPath = 2000;
  with_recording([&](Recording& recording) {
    journal::AutogradClue clue{error};
    if (error == TrainingError::kNoGradient) {
      const auto root = std::ranges::find_if_not(roots, &at::Tensor::requires_grad);
      return recording.note_autograd_error(clue,
                                           root != roots.end() ? storage_behind(*root) : nullptr);
    }
    const ReachedNodes nodes = nodes_behind(roots, kMostNodes);
    // The nodes that this pass has already run have freed their tensors too.
    const bool is_second = error == TrainingError::kSecondBackward;
    const uint64_t oldest_run = is_second ? recording.oldest_node_run() : UINT64_MAX;
    for (const auto& [key, reached] : nodes) {
      if (key >= oldest_run) continue;
      const SavedTensors saved = read_saved(reached.node);
      if (saved.error != error) continue;
      clue.node = key;
      for (uint64_t on = reached.from;
           is_second && on != 0 && clue.path_to_loss.size() < kLongestPath; on = nodes.at(on).from)
        clue.path_to_loss.emplace_back(on, nodes.at(on).node->name().ends_with("CopySlices"));
      return recording.note_autograd_error(clue, storage_behind(saved.changed));
    }
    debug_log("no node of the graph repeats the error of the backward pass");
  });
}

void note_tensors_of_job(std::string_view error, std::span<const at::Tensor> tensors) {
  // A kept result is usually the last of its step, so the newest results are walked first.
  constexpr size_t kMostGraphs = 64;
  constexpr size_t kMostNodes = 20'000;
  with_recording([&](Recording& recording) {
    // A framework may have run ops since the error, and a later survey would lose the graphs.
    recording.note_live_tensors_after(error);
    std::vector<at::Tensor> results;
    for (const at::Tensor& tensor : tensors) {
      // Asking a view for its node may raise an error.
      if (storage_behind(tensor) != nullptr && !tensor.is_view() && tensor.grad_fn())
        results.push_back(tensor);
    }
    std::ranges::sort(results, std::greater<>(),
                      [](const at::Tensor& one) { return key_of(*one.grad_fn()); });
    std::vector<KeptGraph> graphs;
    for (const size_t index : recording.choose_old_results(storages_behind(results))) {
      KeptGraph& graph = graphs.emplace_back(KeptGraph{storage_behind(results[index])});
      for (const auto& [key, reached] : nodes_behind({&results[index], 1}, kMostNodes))
        graph.nodes.insert(key);
      if (graphs.size() == kMostGraphs) break;
    }
    recording.note_kept_graphs(graphs);
  });
}

void note_reducer_error(const ReducerError& error, std::span<const at::Tensor> weights) {
  with_recording(
      [&](Recording& recording) { recording.note_reducer_error(error, storages_behind(weights)); });
}

void note_frozen_weight() {
  with_recording([](Recording& recording) { recording.note_frozen_weight(); });
}

void check_learning(const WeightLister& weights, const WeightLister& weights_of_all_optimizers,
                    const WeightLister& parameters) {
  if (is_inside_backward()) return note_unseen_update();
  with_recording([&](Recording& recording) {
    if (!recording.is_step_idle()) return;
    const auto tensors = weights();
    std::vector<LearningWatch::Weight> held;
    for (const at::Tensor& weight : tensors) {
      if (!weight.is_leaf() || weight.grad().defined()) return recording.note_learning();
      held.push_back({storage_behind(weight), weight.requires_grad()});
    }
    // Another optimizer may step too rarely to have been seen, and a write through `.data` does not
    // look like a write to a weight.
    const auto has_gradient = [](const at::Tensor& one) {
      return one.is_leaf() && one.grad().defined();
    };
    if (recording.is_last_idle_step() &&
        (std::ranges::any_of(weights_of_all_optimizers(), has_gradient) ||
         recording.has_written_in_idle_steps(storages_behind(parameters()))))
      return recording.stop_learning_watch();
    recording.add_idle_step(held);
  });
}

void note_unseen_update() {
  with_recording([](Recording& recording) { recording.note_learning(); });
}

}  // namespace torchrepro::recorder
