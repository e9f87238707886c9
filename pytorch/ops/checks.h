#pragma once

#include <string_view>
#include <vector>

#include "formats/trace.h"

// The table of checked operands: the labels, indices and other tensors whose values a kernel
// checks, or should check. The recorder saves such an operand before its op runs, and the replayer
// applies the rule to the saved values. The table is constant, so any thread may read it.
namespace torchrepro::ops {

// What each element x of an operand must satisfy. `is_range` and `is_count` depend on this order.
enum class Rule : uint8_t {
  kIndex,         // 0 <= x < bound
  kWrappedIndex,  // -bound <= x < bound
  kIndexList,     // The operand is a list, with a kWrappedIndex for each dimension.
  kProbability,   // 0 <= x <= 1
  kNonNegative,   // x >= 0
  kDistribution,  // x is finite, x >= 0, and no row is all zero.
  kNonZero,       // x != 0
  kZero,          // x == 0
  kOffsets,       // 0 <= x <= bound, and x is not less than the element before.
  kMask,          // At most `bound` elements are true after broadcasting.
  kTotal,         // The elements add up to the bound.
};

// Says how a rule's bound is computed from another argument of the op.
struct Bound {
  enum class Kind : uint8_t {
    kNone,
    kFirstDim,    // The size of the tensor's first dimension.
    kLastDim,     // The size of its last dimension.
    kClassDim,    // The size of dimension 1, or of dimension 0 if there is no batch.
    kNamedDim,    // The size of the dimension that the argument `dim` selects.
    kElements,    // The number of the tensor's elements.
    kPlane,       // The number of elements in the last two dimensions.
    kVolume,      // The number of elements in the last three dimensions.
    kGroupedDim,  // The size of the dimension that a grouped matrix product's offsets divide.
    kNumber,      // An integer argument, or the product of a list.
  };
  Kind kind = Kind::kNone;
  std::string_view argument;     // The name of the argument that gives the bound.
  std::string_view dim = "dim";  // For kNamedDim, the name of the argument with the dimension.
};

// What the operand means to a user, which decides the wording and the advice.
enum class Role : uint8_t { kLabel, kToken, kIndex, kProbability, kCount, kValue };

// One row of the table: a rule for one operand of one op.
struct Check {
  std::string_view op;       // As `table_name` gives it.
  std::string_view operand;  // The parameter's name.
  Role role;
  Rule rule;
  Bound bound = {};
  std::string_view exempt = {};  // An argument whose value is valid too: "ignore_index".
  // If the argument of this name is not None, the CPU kernel accepts a bad value or crashes on it.
  // For a kernel that never checks, this is the name of the operand itself.
  std::string_view unsafe_with = {};
  // If false, the recorder does not save the operand, and a replay checks it only if it has the
  // values anyway. An example is the indices from a pooling's forward op, which are large and
  // hardly ever wrong.
  bool is_saved = true;
  // A constant that is valid too, and ends a list of labels.
  std::optional<int64_t> terminator = {};
  // The CPU kernel rejects a bad value, but the CUDA kernel uses it.
  bool unchecked_on_cuda = false;
  bool reaches_limit = false;  // The last offset, or the total, must equal the bound.
};

// Returns the operator's rows, in the order in which its kernel checks them.
std::vector<const Check*> checks_of(const Operator& op);

// Returns true if the CPU kernel reliably raises an error for an operand that breaks the rule.
bool cpu_raises(const Check& check, const Capture& capture, const Op& op);

// Returns true if the job's kernel may have returned normally although the rule was broken.
bool may_go_unnoticed(const Check& check, const Capture& capture, const Op& op);

// One tensor of a call, with what is needed to apply its rule. A list of indices gives a
// CheckedOperand for each of its integer tensors.
struct CheckedOperand {
  const Check* check;
  View view;
  std::optional<int64_t> limit;     // The value of the bound in this call.
  std::optional<int64_t> exempt;    // A value that is valid although it breaks the rule.
  int64_t multiple = 1;             // Every offset but the last must be a multiple of this.
  int64_t repeats = 1;              // How often broadcasting repeats each element of a mask.
  std::optional<int64_t> row = {};  // Set if the view is only this row of the argument.
  bool holds_coordinates = false;   // The view is the `indices()` of a sparse argument.
  // If the rows of the coordinates have different limits, the row that `limit` applies to.
  std::optional<int64_t> only_row = {};
};

// Returns the call's checked operands. It leaves out an operand whose shape or dtype the kernel
// would reject before reading any value.
std::vector<CheckedOperand> checked_operands(const Capture& capture, const Op& op);

// Returns the check that Inductor's kernels make instead. They count a negative index from the end
// in every op.
const Check* as_compiled(const Check& check);

// Returns a value that satisfies the rule at any position.
int64_t valid_value(Rule rule);

// Returns true if the smallest and the largest element suffice to check the rule.
bool is_range(Rule rule);

// Returns true if the rule relates the operand to the number of elements in another argument. The
// bound is then a size of one batch, and not a constant of the model.
bool is_count(Rule rule);

// Returns true for a composite op that checks values on the CPU before it calls any backend op.
bool checks_above_backend(std::string_view name);

}  // namespace torchrepro::ops
