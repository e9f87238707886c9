#pragma once

#include "formats/trace.h"

// Chooses the next thing that the user should try, as the last part of a diagnosis. Each piece of
// advice is a table row that states the evidence it needs, and no advice is given without evidence.
// The wording is in replayer/report/. These functions run no op.
namespace torchrepro {

enum class Advice : uint8_t {
  kNone,

  // Advice that follows from how the job ended.
  kShrinkStep,
  kFreeKeptTensors,
  kFixSetUp,
  kMoveTensor,
  kMoveToHost,
  kAvoidRejectedCall,
  kReplayBlocking,
  kRepeatOnGpu,
  kRunSanitizer,
  kCompareOnGpu,
  kCompareCompiled,

  // Advice for a kernel that faulted.
  kKeepGraphMemory,
  kSplitLaunch,
  kWidenOffset,
  kCheckKernelInput,
  kCheckKernelBounds,
  kTrustKernelSource,
  kSplitHugeTensor,
  kMinimizeOnGpu,
  kSanitizeScript,

  // Advice that follows from where a bad value came from.
  kLookAtFloats,
  kWidenIntegers,
  kEditCopy,
  kPadLabelsToIgnore,
  kPadWithValidId,
  kEnlargeTableForPadding,
  kCheckCollator,
  kCheckComputation,

  // Advice for a bad class label.
  kMapSignedLabels,
  kScaleMask,
  kSeeWhetherFromMinusOne,
  kIgnoreMarker,
  kSeeWhetherFromOne,
  kWidenForMoreClasses,
  kCheckStrayClass,
  kCheckEncoding,

  // Advice for a bad index into an embedding.
  kShortenSequences,
  kReplaceNegativeIds,
  kEnlargeTable,
  kCheckVocabulary,

  // Advice for other bad operands.
  kConvertToLong,
  kClampPaddingIndex,
  kCheckSizes,
  kLookForNan,
  kLeaveOneChoice,
  kApplySoftmax,
  kScaleTargets,
  kClampProbability,
  kApplySigmoid,
  kDropEmptySequence,
  kClampCount,
  kRegularizeMatrix,
  kLearnLogarithm,

  // Advice for a NaN or an inf.
  kRecordWithNan,
  kRecordInFull,
  kRecordEagerly,
  kFixBatch,
  kLowerLearningRate,
  kLookAtOtherRanks,
  kCheckWeight,
  kStopAtCorruptedWeight,
  kCheckWritesToWeight,
  kFixInput,
  kKeepWeightsInFloat32,
  kLeaveFloat16,
  kAddEpsilonInside,
  kUnmaskRow,
  kDropLongTarget,
  kSkipIgnoredBatch,
  kSkipIgnoredRow,
  kCheckLibraryInput,
  kFindEmptyDivisor,
  kCheckFarArgument,
  kKeepPositive,
  kClampToUnitRange,
  kAvoidOverflow,
  kKeepDivisorFromZero,
  kCheckEmptySelection,
};

struct Diagnosis;
struct Failed;

// Chooses the advice from the diagnosis's other members, which must be complete.
Advice choose_advice(const Capture& capture, const Diagnosis& diagnosis);

// If the op that produced a NaN was not found, returns the way of recording that would reveal that
// op. Returns kNone if no way would help.
Advice advice_to_record_again(const Capture& capture, const Diagnosis& diagnosis);

// Describes a valid id or label that became negative when it was stored in a narrow signed dtype.
struct WrappedInteger {
  int bits = 0;
  int64_t original = 0;
};

// Returns nullopt unless all the operand's values fit such a dtype, and its bad values are not just
// common markers such as -1 or -100.
std::optional<WrappedInteger> find_wrapped_integer(const Capture& capture, const Failed& failure);

// Returns the name and dtype of a checked operand that must hold integers but has another dtype.
std::optional<std::pair<std::string_view, DType>> non_integer_operand(const Capture& capture,
                                                                      const Op& op);

}  // namespace torchrepro
