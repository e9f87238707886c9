#pragma once

#include "formats/trace.h"

// Chooses what to tell the user to try. Each piece of advice is a row with the evidence that it
// needs, and without that evidence there is none. report/advice_text.cpp has the words.
namespace torchrepro {

enum class Advice : uint8_t {
  kNone,

  // How the job ended.
  kShrinkStep,
  kMendSetUp,
  kMoveTensor,
  kMoveToHost,
  kAvoidRefusedCall,
  kReplayBlocking,
  kRunSanitizer,
  kCompareOnGpu,
  kCompareCompiled,

  // Where the value came from.
  kLookAtFloats,
  kEditCopy,
  kPadLabelsToIgnore,
  kPadWithValidId,
  kEnlargeTableForPadding,
  kCheckCollator,
  kCheckComputation,

  // Labels.
  kMapSignedLabels,
  kScaleMask,
  kIgnoreMarker,
  kSeeWhetherFromOne,
  kWidenForMoreClasses,
  kCheckStrayClass,
  kCheckEncoding,

  // Rows of an embedding.
  kShortenSequences,
  kReplaceNegativeIds,
  kEnlargeTable,
  kCheckVocabulary,

  // Other operands.
  kConvertToLong,
  kClampPaddingIndex,
  kCheckSizes,
  kLookForNan,
  kLeaveOneChoice,
  kApplySoftmax,
  kScaleTargets,
  kApplySigmoid,
  kDropEmptySequence,
  kClampCount,
  kRegularizeMatrix,
  kLearnLogarithm,

  // A NaN or an inf.
  kRecordWithNan,
  kRecordInFull,
  kMendBatch,
  kLowerLearningRate,
  kReplayAllRanks,
  kCheckWeight,
  kMendInput,
  kKeepWeightsInFloat32,
  kLeaveFloat16,
  kAddEpsilonInside,
  kOpenMaskedRow,
  kDropLongTarget,
  kSkipIgnoredBatch,
  kKeepPositive,
  kClampToUnitRange,
  kAvoidOverflow,
  kKeepDivisorFromZero,
  kCheckEmptySelection,
};

struct Diagnosis;

// From every other finding of the diagnosis. It runs no op.
Advice choose_advice(const Capture& capture, const Diagnosis& diagnosis);

// For an alarm whose values were not saved: how to record so that they are. Otherwise kNone.
Advice advice_to_record_again(const Capture& capture, const Diagnosis& diagnosis);

// The checked operand of an op that needs integers there and was given something else.
std::optional<std::pair<std::string_view, DType>> non_integer_operand(const Capture& capture,
                                                                      const Op& op);

}  // namespace torchrepro
