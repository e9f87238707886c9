#pragma once

#include "minimizer/reducer.h"

// The reduction passes. Each proposes smaller cases to the reducer, which replays them in child
// processes and keeps those that still fail in the same way. minimize.cpp lists the passes in the
// order in which they run, and calls them on one thread.
namespace torchrepro::minimizer {

// Cuts to the failing op on its real inputs or, where that stops failing, to the ops that matter.
// The passes after it work on what it leaves: ops whose inputs are all snapshots of their
// arguments.
void drop_ops(Reducer& reducer);

// The same for a case that has been cut out, and of which it is not known which op fails.
void drop_any_ops(Reducer& reducer);

// Replaces whole tensors by zeros or ones.
void fill_tensors(Reducer& reducer);

// Makes the tensors of a single op contiguous and separate.
void simplify_layouts(Reducer& reducer);

// Leaves out a single op's optional arguments, and shortens its lists of tensors.
void drop_arguments(Reducer& reducer);

// Shortens a single op's dimensions, together where they must agree.
void trim_dims(Reducer& reducer);

// Shortens a size everywhere at once, in a failure that takes several ops.
void trim_shared_dims(Reducer& reducer);

// Replaces single elements by zeros, and then by ones.
void clear_elements(Reducer& reducer);

}  // namespace torchrepro::minimizer
