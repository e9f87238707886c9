#pragma once

#include <optional>

#include "formats/trace.h"

// Makes and reads the snapshots that hold a case's inputs, for the script writer and the minimizer.
// A snapshot that stores a single element is a fill: every element of its view has that value.
// These functions work on bytes and run no kernel, so the command's own process may call them.
namespace torchrepro::python_runner {

// Returns the view with each expanded (stride 0) dimension cut to one element.
View without_repeats(View view);

// Returns a snapshot that fills the view with a small integer, usually 0 or 1.
Snapshot filled(const View& view, int value);

// Returns 0 or 1 if the snapshot is a fill with that value. An empty snapshot counts as zeros.
std::optional<int> fill_of(const Snapshot& snapshot);

// Returns the bytes of all elements in row-major order. A fill's one element is repeated.
Bytes elements_of(const Snapshot& snapshot);

}  // namespace torchrepro::python_runner
