#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "formats/cause.h"

namespace torch::autograd {
struct Node;
}

// Examines autograd's graphs after an error, for the causes in formats/cause.h. The Python
// extension calls these functions on the job's threads. They do nothing while no recording runs,
// and throw nothing.
namespace torchrepro::recorder {

// Call this function just before autograd's engine runs.
void note_backward_call();

// What came of reading the tensors that a node has saved.
struct SavedTensors {
  TrainingError error = TrainingError::kNone;
  at::Tensor changed;  // For kChangedInPlace, the tensor whose version is too new.
};
using SavedTensorReader =
    std::function<SavedTensors(const std::shared_ptr<torch::autograd::Node>&)>;

// Finds the node that has failed. Call this function if the engine has raised `error`, while the
// roots' graph is still alive.
void note_autograd_error(TrainingError error, std::span<const at::Tensor> roots,
                         const SavedTensorReader& read_saved);

// Looks for the result whose graph holds a leak, among all the tensors that the job holds. Call it
// after the job has run out of memory.
void note_tensors_of_job(std::string_view error, std::span<const at::Tensor> tensors);

// `weights` has one tensor for each of the error's parameters.
void note_reducer_error(const ReducerError& error, std::span<const at::Tensor> weights);

// Notes that the calling thread has made a weight stop requiring a gradient.
void note_frozen_weight();

using WeightLister = std::function<std::vector<at::Tensor>()>;

// Call this function after an optimizer's step. `weights` returns the optimizer's weights, and is
// called only if the step has run no op. The other two functions search the whole process, and are
// called at most once. `parameters` returns the trainable parameters.
void check_learning(const WeightLister& weights, const WeightLister& weights_of_all_optimizers,
                    const WeightLister& parameters);

// Notes a step whose ops the recorder does not see, such as that of a compiled optimizer.
void note_unseen_update();

}  // namespace torchrepro::recorder
