#pragma once

#include "minimizer/reducer.h"

// The reduction passes. Each proposes smaller cases to the reducer, which replays them in child
// processes and keeps those that still fail in the same way. minimize.cpp lists the passes in the
// order in which they run, and calls them on one thread.
namespace torchrepro::minimizer {

// Cuts out the failing op with its real inputs. If that op does not fail alone, it keeps the
// earlier ops that the failure needs. It runs first, because the other passes need a case in which
// every input is a snapshot of an argument.
void drop_ops(Reducer& reducer);

// Drops ops from a case that is already cut out, when it is not known which op fails.
void drop_any_ops(Reducer& reducer);

// Replaces whole tensors by zeros or ones.
void fill_tensors(Reducer& reducer);

// Makes the tensors of a single op contiguous, each in a separate storage.
void simplify_layouts(Reducer& reducer);

// Leaves out a single op's optional arguments, and shortens its lists of tensors.
void drop_arguments(Reducer& reducer);

// Shortens a single op's dimensions. Dimensions that must agree are shortened together.
void trim_dims(Reducer& reducer);

// Shortens all dimensions of the same size at once, in a case that has several ops.
void trim_shared_dims(Reducer& reducer);

// Replaces single elements by zeros, and then by ones.
void clear_elements(Reducer& reducer);

}  // namespace torchrepro::minimizer
