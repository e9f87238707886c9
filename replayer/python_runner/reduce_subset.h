#pragma once

#include <cstddef>
#include <functional>
#include <vector>

// Delta debugging over indices. `verify --compiled` uses it to find the ops that give a wrong
// value, and the minimizer's passes use it to drop ops, list items and elements. The predicate runs
// on the calling thread.
namespace torchrepro::python_runner {

// Indices in ascending order.
using Subset = std::vector<size_t>;

// Returns a subset of 0..count-1 that still fails, and from which no single item can be dropped.
// `fails` tests one candidate. The whole set is assumed to fail, and is never tested.
Subset reduce_subset(size_t count, const std::function<bool(const Subset&)>& fails);

}  // namespace torchrepro::python_runner
