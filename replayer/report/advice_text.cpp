#include "replayer/report/advice_text.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "formats/facts.h"
#include "replayer/analysis/bad_element_text.h"

namespace torchrepro {
namespace {

// describe_advice fills in each name in braces.
std::string_view pattern_of(Advice advice) {
  using enum Advice;
  switch (advice) {
    case kNone: break;
    case kShrinkStep:
      return "No tensors of earlier steps pile up. If these tensors fill the memory, use a smaller "
             "batch or shorter samples. If they are small, it is one request that is too large: "
             "check the sizes and values that its op was given.";
    case kFreeKeptTensors:
      return "Much of this memory was made by earlier steps and is still held, so it grows with "
             "each step. Look for a list, a sum or a cache that keeps a step's results. Keep "
             ".detach() or .item() of such a result: a tensor holds its whole autograd graph.";
    case kFixSetUp: return "{set_up}";
    case kMoveTensor:
      return "Put the tensors on one device, with .to(device) or device=. A tensor that a module "
             "keeps must be a parameter or a registered buffer to move with it.";
    case kMoveToHost: return "This call needs that tensor on the CPU. Pass it .cpu().";
    case kAvoidRejectedCall:
      return "The CPU takes these arguments, and this device does not. Change them as the error "
             "says, or run this op on the CPU.";
    case kReplayBlocking:
      return "To find the op, run `torchrepro replay --mode blocking` on a GPU.";
    case kRepeatOnGpu:
      return "`torchrepro compare` on the job's GPU shows whether this op fails there again.";
    case kRunSanitizer:
      return "A kernel used a bad address, and no recorded op explains that. NVIDIA's "
             "checker names the kernel, and makes the job much slower:\n"
             "PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool memcheck "
             "--target-processes all {command}";
    case kCompareOnGpu:
      return "Do not change the data or the model for this. `torchrepro compare` on the job's GPU "
             "shows whether a kernel returns the value again.";
    case kCompareCompiled:
      return "`torchrepro compare` runs the ops of the compiled code with and without "
             "torch.compile, to see whether the compiler is the cause.";
    case kKeepGraphMemory:
      return "A graph keeps the addresses that it was captured with. Keep that tensor alive for as "
             "long as the graph is used, or capture the graph again after replacing the tensor.";
    case kSplitLaunch:
      return "Split that dimension, and make one call for each part of at most 65535.";
    case kWidenOffset:
      return "Compute the offset in 64 bits: apply .to(tl.int64) to one operand first.";
    case kCheckKernelInput:
      return "The kernel does not check this value. Correct it where it comes from, or mask it in "
             "the kernel.";
    case kCheckKernelBounds:
      return "No bad input element was found. Compare the grid, the strides and that line's "
             "mask with the tensor's shape.";
    case kTrustKernelSource:
      return "`torchrepro replay --trust` looks for the line inside the kernel. That runs code "
             "from the capture.";
    case kSplitHugeTensor:
      return "Many kernels use 32-bit offsets. Try the call on parts of fewer than 2^31 elements.";
    case kMinimizeOnGpu:
      return "PyTorch's own kernels should not fault. On a GPU, `torchrepro minimize --mode "
             "blocking` gives a case to report.";
    case kSanitizeScript:
      return "To find the line inside the kernel, run the script that `torchrepro minimize` writes "
             "under NVIDIA's compute-sanitizer.";
    case kLookAtFloats:
      return "This is what a NaN or an inf becomes as an integer. If the value was made from "
             "floats, look at those.";
    case kWidenIntegers:
      return "{value} is what the valid {original} wraps to in int{bits}, and all values here fit "
             "that dtype. If the data was ever stored as int{bits}, make it again in a wider "
             "dtype. Do not mask or replace such values.";
    case kEditCopy:
      return "Edit a clone of the batch on that line, so that the dataset keeps its values.";
    case kPadLabelsToIgnore: return "The padding must not count as a label: {ignore}.";
    case kPadWithValidId:
      return "An embedding takes no negative id. Pad with a valid one, and pass that as "
             "padding_idx.";
    case kEnlargeTableForPadding:
      return "The padding id has no row. Pad with an id below {limit}, or give the table {rows} "
             "rows{resize}.";
    case kCheckCollator: return "Look for {value} in the collate function.";
    case kCheckComputation:
      return "Check the ops above that made the value, before you change the data or the model.";
    case kMapSignedLabels:
      return "No label here is 0. If the two classes are -1 and 1, map them to 0 and 1: ignoring "
             "-1 would drop a class.";
    case kScaleMask:
      return "The only labels here are 0 and 255. If 255 is the foreground, divide the mask by "
             "255: ignoring it would drop a class. If it marks pixels to leave out, ignore it in "
             "the loss.";
    case kSeeWhetherFromMinusOne:
      return "With -1, this batch has exactly {limit} different labels. If the classes count from "
             "-1, add 1 to all labels: ignoring -1 would drop a class. If it marks what should be "
             "left out, {ignore}.";
    case kIgnoreMarker: return "If {value} marks what should be left out, {ignore}.";
    case kSeeWhetherFromOne:
      return "No label in this batch is 0, but one batch cannot tell why. Print the smallest label "
             "of the whole dataset. If they count from 1, shift them down by one. If it is 0, then "
             "{value} is an extra class.";
    case kWidenForMoreClasses:
      return "The labels go up to {largest}, so the data seems to have more than {limit} classes. "
             "If it should, give the last layer at least {rows} outputs.";
    case kCheckStrayClass:
      return "Label 0 occurs too, so do not shift the labels. If {value} is a real class, give the "
             "last layer {rows} outputs. If not, fix or drop the sample.";
    case kCheckEncoding:
      return "Check where this label comes from and what it means, before you change the model.";
    case kShortenSequences:
      return "These ids count up, so they are positions, and the sequence is longer than the table "
             "allows. Truncate sequences{length}, or enlarge the table.";
    case kReplaceNegativeIds:
      return "An embedding takes no negative id. If {value} marks padding or a missing value, "
             "replace it with a real id first.";
    case kEnlargeTable:
      return "The id is just past the table's end. If it was added to the vocabulary, or the ids "
             "count from 1, give the table {rows} rows{resize}.";
    case kCheckVocabulary:
      return "Check that the ids were made with the vocabulary that this table was sized for.";
    case kConvertToLong:
      return "{dtype}, and must be int64. If it holds whole numbers, convert it with .long().";
    case kClampPaddingIndex:
      return "If {value} marks padding, replace it with 0 before this op and mask the result.";
    case kCheckSizes:
      return "The index and the tensor that it selects from may disagree on a size. Check where "
             "each gets it.";
    case kLookForNan:
      return "A NaN was produced before this op. Fix it where it is produced: clamping it here "
             "would only hide it.";
    case kLeaveOneChoice: return "Every choice in this row has been ruled out. Leave at least one.";
    case kApplySoftmax: return "If these are logits or log-probabilities, apply softmax first.";
    case kScaleTargets:
      return "Scale the targets to 0 to 1, and leave out any that mean \"ignore\": a weight of 0 "
             "does not exempt them.";
    case kClampProbability:
      return "The value is so near the range that rounding explains it. Clamp it to 0 to 1.";
    case kApplySigmoid:
      return "If these are logits, apply a sigmoid first, or use the loss that takes logits.";
    case kDropEmptySequence:
      return "A sequence is empty. Drop such samples, or give them one padding element.";
    case kClampCount:
      return "A count cannot be negative. Check the data that it is computed from, or clamp it at "
             "0.";
    case kRegularizeMatrix:
      return "The matrix is singular or not positive-definite. Look for duplicate rows or a NaN in "
             "it, before you add a small multiple of the identity.";
    case kLearnLogarithm:
      return "If this value is learned, learn its logarithm or pass it through softplus.";
    case kRecordWithNan:
      return "This command checks every gradient and weight, and stops the job at the first such "
             "value to name its op:\n"
             "torchrepro record --nan -- {command}";
    case kRecordInFull:
      return "This command saves all that each step reads, and so can name the op:\n"
             "torchrepro record --full -- {command}";
    case kRecordEagerly:
      return "Inside compiled code only the inputs are saved. This command turns torch.compile "
             "off, and so can name the op:\n"
             "torchrepro record --nan --eager -- {command}";
    case kFixBatch:
      return "Unless the model is meant to mask those values, fix or drop the data.{again}";
    case kLowerLearningRate:
      return "The training had diverged, so the last batch is not the cause. Lower the learning "
             "rate, warm it up or clip the gradients. If the loss was steady before its jump, look "
             "at that step's samples too.{again}";
    case kLookAtOtherRanks:
      return "Another rank produced the value, and that rank's capture has the op. If the job ran "
             "on several nodes, copy all their captures into one folder.";
    case kCheckWeight:
      return "The weight was bad before the first step. Check the checkpoint or how it is "
             "initialised.";
    case kStopAtCorruptedWeight:
      return "An earlier step may have corrupted the weight, and `--nan` stops the job at that "
             "step:\n"
             "torchrepro record --nan -- {command}";
    case kCheckWritesToWeight:
      return "No optimizer step was seen to corrupt the weight. Check where it is loaded, and any "
             "other code that writes to it.";
    case kFixInput:
      return "Fix or drop the data, or replace such values with torch.nan_to_num when it is "
             "loaded.";
    case kKeepWeightsInFloat32:
      return "In float16 an optimizer's eps and squared gradients round to 0. Keep the weights in "
             "float32 and use autocast, or use bfloat16.";
    case kLeaveFloat16: return "float16 ends at 65504. Do this in float32, or use bfloat16.";
    case kAddEpsilonInside:
      return "This line's function has no finite slope at that value, as sqrt, a norm or log at 0. "
             "Add a small epsilon inside it: masking its result afterwards does not help.";
    case kUnmaskRow:
      return "A row is masked out entirely. Leave one position unmasked, drop empty samples, or "
             "mask with torch.finfo(dtype).min.";
    case kDropLongTarget:
      return "A target may be too long for its input. Drop such samples, or pass "
             "zero_infinity=True.";
    case kSkipIgnoredBatch:
      return "No label in this batch counts, so the mean loss is 0/0: each is ignored, as -100 is, "
             "or has no weight. Truncation may have cut off an answer. Fix or drop such samples.";
    case kSkipIgnoredRow:
      return "The mask of this row is empty, so no label counts and the row's mean loss is 0/0. "
             "Truncation may have cut off an answer. Fix or drop such samples.";
    case kCheckLibraryInput:
      return "An installed package calls this op. Check the values that your line gives to that "
             "package.";
    case kFindEmptyDivisor:
      return "This is 0/0, as in a mean over a mask that selects nothing, or a row of zeros "
             "divided by its norm. Find out why the divisor is 0 before you guard against it.";
    case kCheckFarArgument:
      return "The argument is too far outside the function's domain for rounding to explain it, so "
             "clamping it would hide a mistake. Check where it comes from.";
    case kKeepPositive:
      return "Keep its argument above 0: add a small epsilon, clamp it, or fix the data.";
    case kClampToUnitRange: return "Clamp its argument to just inside -1 to 1.";
    case kAvoidOverflow:
      return "It overflows. Check why its argument is so large. If the results are then summed or "
             "normalized, use logsumexp, softmax or softplus.";
    case kKeepDivisorFromZero:
      return "Keep the divisor away from 0: add a small epsilon, or clamp it.";
    case kCheckEmptySelection:
      return "The mean of nothing is a NaN. Check whether a mask has selected no element.";
  }
  return "";
}

// The facts about a bad element that the patterns refer to.
struct AdviceDetails {
  std::string value;
  int64_t limit = 0;
  int64_t largest = 0;  // The largest bad value.
  std::string ignore;   // How to make the loss ignore the value.
  std::string length;   // " to 512", if the longest valid sequence is known.
  std::string resize;   // How to enlarge the embedding of a model from transformers.
  WrappedInteger wrapped;
};

std::string how_to_ignore(const ops::CheckedOperand& operand, const std::string& value) {
  if (!operand.exempt || operand.check->exempt.empty()) return "filter those out before this op";
  return fmt::format("pass ignore_index={} to the loss, or use {} in its place", value,
                     *operand.exempt);
}

bool is_in_transformers(const Capture& capture, const Op& op) {
  return std::ranges::any_of(stack_of(capture, op), [](const Frame* frame) {
    return frame->file.find("/transformers/models/") != std::string::npos;
  });
}

AdviceDetails details_of(const Capture& capture, const Failed& failure) {
  const auto operand = operand_of(capture, failure);
  if (!operand) return {};
  const BadElement& bad = *failure.bad_element;
  const auto* whole = std::get_if<int64_t>(&bad.value);
  AdviceDetails details{to_string(bad.value), operand->limit.value_or(0),
                        whole != nullptr ? *whole : 0};
  details.ignore = how_to_ignore(*operand, details.value);
  details.wrapped = find_wrapped_integer(capture, failure).value_or(WrappedInteger());
  if (bad.summary) {
    details.largest = bad.summary->largest_bad;
    if (details.value == std::to_string(details.limit) &&
        bad.summary->counted_up >= details.limit - 2)
      details.length = fmt::format(" to {}", bad.summary->counted_up);
  }
  if (is_in_transformers(capture, capture.ops[*failure.op]))
    details.resize = " (for the tokens' table, model.resize_token_embeddings(len(tokenizer)))";
  return details;
}

}  // namespace

std::string describe_advice(const Capture& capture, const Diagnosis& diagnosis) {
  const Failed* failure = diagnosis.replay.failure();
  const AdviceDetails details =
      failure != nullptr ? details_of(capture, *failure) : AdviceDetails();
  const JobEnd& job = diagnosis.job;
  std::string dtype;
  if (const auto found =
          job.fatal_op ? non_integer_operand(capture, capture.ops[*job.fatal_op]) : std::nullopt)
    dtype = fmt::format("'{}' is {}", found->first, info(found->second).name);
  const auto recorded = fact(capture, facts::kCommand);
  const auto command = recorded.empty() ? "YOUR COMMAND" : printable(recorded);
  const auto pattern = pattern_of(diagnosis.advice);
  const Advice to_record =
      pattern.ends_with("{again}") ? advice_to_record_again(capture, diagnosis) : Advice::kNone;
  const auto again = fmt::format(fmt::runtime(pattern_of(to_record)), fmt::arg("command", command));
  return fmt::format(fmt::runtime(pattern), fmt::arg("command", command),
                     fmt::arg("again", again.empty() ? "" : "\n" + again),
                     fmt::arg("value", details.value), fmt::arg("limit", details.limit),
                     fmt::arg("largest", details.largest), fmt::arg("bits", details.wrapped.bits),
                     fmt::arg("original", details.wrapped.original),
                     fmt::arg("rows", static_cast<uint64_t>(details.largest) + 1),
                     fmt::arg("ignore", details.ignore), fmt::arg("length", details.length),
                     fmt::arg("resize", details.resize), fmt::arg("dtype", dtype),
                     fmt::arg("set_up", job.set_up_problem ? job.set_up_problem->next : ""));
}

}  // namespace torchrepro
