#include "replayer/report/cause_advice.h"

#include <algorithm>
#include <numeric>

namespace torchrepro {
namespace {

std::string advise(const OutOfMemory& memory) {
  if (memory.leak && memory.leak->graph_of)
    return "Keep .detach() or .item() of that result. A tensor holds its whole autograd graph.";
  if (memory.leak && !memory.leak->since) {
    return std::string("Reduce each part before it is joined") +
           (memory.device == "cpu" ? "." : ", or join the parts on the CPU.") +
           " For the logits of Trainer's evaluation, see preprocess_logits_for_metrics and "
           "eval_accumulation_steps.";
  }
  if (memory.leak) {
    return "Look for a list, a sum or a cache that keeps these tensors, and keep less or empty it. "
           "If a kept tensor requires a gradient, keep its .detach() or .item().";
  }
  if (memory.long_batch) return "Truncate the long samples, split them, or leave them out.";
  if (memory.fragmentation)
    return "Run the job with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets the "
           "allocator join the pieces.";
  if (keeps_much_steadily(memory))
    return "This step does not fit beside the kept tensors. Keep fewer of them, or make the step "
           "smaller.";
  return "";
}

std::string advise(const ChangedInPlace& change) {
  if (change.is_changed_by_optimizer) {
    return "Run this backward pass before that optimizer's step, or compute the loss again after "
           "the step. "
           "If a tensor from an earlier step links the two, keep its .detach().";
  }
  return change.changed_by ? "Make that change out of place, as in `x = x + y` for `x += y`, or "
                             "change a .clone()."
                           : "";
}

std::string advise(const SecondBackward& second) {
  if (second.carried_by && second.freed_by && second.carried_by->step != second.freed_by->step)
    return "If the new loss should not reach the old graph, as with a recurrent state, keep "
           ".detach() of the tensor that outlives its step. If the new loss should, as with a "
           "GAN's "
           "generator, give the earlier pass a .detach() of that tensor.";
  if (!second.freed_by) return "";
  return "If the first pass should not reach this part of the graph, give it a .detach(). If both "
         "passes "
         "should, add the losses and call backward() once, or pass retain_graph=True to the first.";
}

std::string advise(const NoGradient& missing) {
  using enum NoGradient::Cut::How;
  if (missing.cuts.empty()) return "Call .requires_grad_() on the weights that should be trained.";
  // A target is often detached on purpose, and nothing tells which path was meant to learn.
  if (std::ranges::count(missing.cuts, missing.cuts[0].how, &NoGradient::Cut::how) <
      std::ssize(missing.cuts))
    return "Each of these lines cuts one path to the loss. Restore the path from the weights that "
           "should learn, and leave the path of a target as it is.";
  switch (missing.cuts[0].how) {
    case kGradOff:
      return "Run the forward pass outside torch.no_grad() and torch.inference_mode().";
    case kDetached: return "Compute the loss from the tensor itself, without .detach() or .data.";
    case kNotDifferentiable: return "Compute the loss from the scores that go into that op.";
    case kRebuilt: break;
  }
  return "Compute the loss with torch's ops alone, without .item(), NumPy or torch.tensor(). "
         "If the loss is meant to be a constant here, skip the backward pass.";
}

std::string advise(const ReducerError& error) {
  if (error.problem == ReducerError::Problem::kUnused) {
    return error.finds_unused_parameters
               ? "find_unused_parameters=True takes all outputs of forward() to reach the loss. "
                 "Return .detach() of those that do not."
               : "If these parameters should learn, make the loss depend on them. Freeze or remove "
                 "what is never trained before you wrap the model. If the "
                 "parameters in use differ between steps, pass find_unused_parameters=True.";
  }
  if (!error.is_in_reentrant_checkpoint)
    return "Call backward() once for each forward pass, and use the model's parameters only inside "
           "its forward().";
  return std::string("Checkpoint with use_reentrant=False.") +
         (error.finds_unused_parameters
              ? " If every parameter is used in each step, find_unused_parameters=False helps too."
              : "");
}

std::string advise(const ShapeChange& change) {
  if (change.first_at && change.samples == 1 &&
      change.first.shape.size() < change.first.shape_before.size())
    return "That line has dropped the batch's dimension. Name the dimension that it should drop, "
           "as in squeeze(-1).";
  const auto row_elements = [](const Shape& shape, int64_t rows) {
    return std::reduce(shape.begin(), shape.end(), 1.0, std::multiplies<double>()) /
           static_cast<double>(rows);
  };
  if (change.samples > 0 && change.samples < change.samples_before && !change.first_at &&
      row_elements(change.batch.shape, change.samples) ==
          row_elements(change.batch.shape_before, change.samples_before))
    return "If this is an epoch's last batch, take the batch's size from its tensors, or pass "
           "drop_last=True to the DataLoader.";
  return "";
}

std::string advise(const Stall& /*stall*/) { return ""; }

std::string advise(const NoLearning& finding) {
  using enum NoLearning::Reason;
  switch (finding.reason) {
    case kFrozen:
      return "Make the weights that should learn require a gradient, before you make the "
             "optimizer.";
    case kOtherWeights:
      return "Make the optimizer from model.parameters() after the model has got its final layers.";
    case kNoGradient: break;
  }
  return "Check that zero_grad() does not run between backward() and step(), and that no .detach() "
         "or torch.no_grad() lies between these weights and the loss.";
}

}  // namespace

std::string describe_advice_for_cause(const Cause& cause) {
  return std::visit([](const auto& members) { return advise(members); }, cause);
}

}  // namespace torchrepro
