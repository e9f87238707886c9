#pragma once

#include <string_view>
#include <vector>

#include "formats/trace.h"

// The table of operands whose values a kernel checks, or should. The recorder copies them before
// the op runs (as "witnesses"), and the replayer applies the rule to the copies. The table is
// constant, so any thread may read it.
namespace torchrepro::ops {

enum class Rule : uint8_t {
  kIndex,         // 0 <= x < bound
  kWrappedIndex,  // -bound <= x < bound
  kIndexList,     // A wrapped index for each dimension of the bounded tensor.
  kProbability,   // 0 <= x <= 1
  kNonNegative,   // x >= 0
  kDistribution,  // Finite, x >= 0, and no row is all zero.
  kNonZero,       // x != 0
  kZero,          // x == 0
  kOffsets,       // 0 <= x <= bound, and never less than the one before
  kMask,          // At most `bound` are true, once it is broadcast.
  kTotal,         // They add up to the bound.
};

// Where the size comes from that an index must stay below.
struct Bound {
  enum class Kind : uint8_t {
    kNone,
    kFirstDim,  // Of a tensor argument.
    kLastDim,
    kClassDim,  // Dimension 1, or 0 without a batch.
    kNamedDim,  // The dimension that the argument `dim` names.
    kElements,
    kPlane,       // The elements in the last two dimensions.
    kVolume,      // And in the last three.
    kGroupedDim,  // The dimension of a grouped matrix product that its offsets divide.
    kNumber,      // An integer argument, or the product of a list.
  };
  Kind kind = Kind::kNone;
  std::string_view argument;
  std::string_view dim = "dim";
};

// What the operand means to a user, which decides the wording and the advice.
enum class Role : uint8_t { kLabel, kToken, kIndex, kProbability, kCount, kValue };

struct Check {
  std::string_view op;
  std::string_view operand;
  Role role;
  Rule rule;
  Bound bound = {};
  std::string_view exempt = {};  // An argument that names one more valid value.
  // If this argument is given, the CPU kernel accepts the bad value or crashes on it. Where it
  // always does, this is the operand itself.
  std::string_view unsafe_with = {};
  // False for an operand that is checked only where replay has it anyway, such as the indices that
  // the forward op made, which are large and hardly ever wrong.
  bool is_saved = true;
  std::optional<int64_t> terminator = {};  // One more valid value, whatever the arguments.
  bool unchecked_on_cuda = false;  // The CPU's kernel refuses a bad value, and CUDA's uses it.
  bool reaches_limit = false;      // The last element must be the limit.
};

// The rows for an operator, in the order in which its kernel checks them.
std::vector<const Check*> checks_of(const Operator& op);

// Whether the CPU kernel can be trusted to raise an error for an operand that breaks the rule.
bool cpu_raises(const Check& check, const Capture& capture, const Op& op);

// Whether the job's kernel may have returned without an error although the rule was broken.
bool may_go_unnoticed(const Check& check, const Capture& capture, const Op& op);

// One tensor to check. An index list gives one for each of its integer tensors.
struct CheckedOperand {
  const Check* check;
  View view;
  std::optional<int64_t> limit;
  std::optional<int64_t> exempt;
  int64_t multiple = 1;  // Of which every offset but the last must be one.
  int64_t repeats = 1;   // How many elements each one of a mask stands for, once it is broadcast.
  std::optional<int64_t> row = {};  // If the view is one row of the argument, which.
  bool holds_coordinates = false;   // The view is the `indices()` of a sparse argument.
  // The one row of those coordinates that the limit is for, if the rows have different limits.
  std::optional<int64_t> only_row = {};
};

// Leaves out an operand whose shape or dtype the kernel would refuse before reading it.
std::vector<CheckedOperand> checked_operands(const Capture& capture, const Op& op);

// The check as Inductor's kernels make it: they count a negative index from the end in every op.
const Check* as_compiled(const Check& check);

// A value that satisfies the rule, in any position.
int64_t valid_value(Rule rule);

// Whether the smallest and the largest element decide the rule.
bool is_range(Rule rule);

// Whether the rule ties the operand to how many elements another argument has. Its bound is then a
// size of one batch, and no constant of the model.
bool is_count(Rule rule);

// Composite ops that check values themselves on the CPU, before any backend op is called.
bool checks_above_backend(std::string_view name);

}  // namespace torchrepro::ops
