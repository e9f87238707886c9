#pragma once

#include "formats/trace.h"

// Chooses what to tell the user to try. Each piece of advice is a row with the evidence that it
// needs, and without that evidence there is none. replayer/report/advice_text.cpp has the words.
namespace torchrepro {

enum class Advice : uint8_t {
  kNone,

  // How the job ended.
  kShrinkStep,
  kFreeKeptTensors,
  kFixSetUp,
  kMoveTensor,
  kMoveToHost,
  kAvoidRefusedCall,
  kReplayBlocking,
  kRepeatOnGpu,
  kRunSanitizer,
  kCompareOnGpu,
  kCompareCompiled,

  // Where the value came from.
  kLookAtFloats,
  kWidenIntegers,
  kEditCopy,
  kPadLabelsToIgnore,
  kPadWithValidId,
  kEnlargeTableForPadding,
  kCheckCollator,
  kCheckComputation,

  // Labels.
  kMapSignedLabels,
  kScaleMask,
  kSeeWhetherFromMinusOne,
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
  kClampProbability,
  kApplySigmoid,
  kDropEmptySequence,
  kClampCount,
  kRegularizeMatrix,
  kLearnLogarithm,

  // A NaN or an inf.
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
  kOpenMaskedRow,
  kDropLongTarget,
  kSkipIgnoredBatch,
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

// From every other finding of the diagnosis. It runs no op.
Advice choose_advice(const Capture& capture, const Diagnosis& diagnosis);

// For a NaN whose birth was not found: the way of recording that would show it, if there is one.
Advice advice_to_record_again(const Capture& capture, const Diagnosis& diagnosis);

// A negative id or label that a valid one turns into when it is stored in a narrow signed dtype.
struct WrappedInteger {
  int bits = 0;
  int64_t original = 0;
};

// Nothing unless all of the operand's values fit that dtype, and some bad one is no usual marker.
std::optional<WrappedInteger> find_wrapped_integer(const Capture& capture, const Failed& failure);

// The checked operand of an op that needs integers there and was given something else.
std::optional<std::pair<std::string_view, DType>> non_integer_operand(const Capture& capture,
                                                                      const Op& op);

}  // namespace torchrepro
