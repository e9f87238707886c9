#include <algorithm>
#include <map>
#include <set>

#include "minimizer/counts.h"
#include "minimizer/operands.h"
#include "minimizer/passes/passes.h"
#include "minimizer/shrink_span.h"
#include "minimizer/sizes.h"

namespace torchrepro::minimizer {
namespace {

// Every subset of a group up to this size is tried. For a larger group, only the whole group, its
// single members and, up to four times this size, its pairs are tried.
constexpr size_t kSmallGroup = 4;

using Group = std::vector<size_t>;  // Sizes to shorten together, as indices into `sizes_of`.

void add_subsets(const Group& group, std::set<Group>& groups) {
  groups.insert(group);
  if (group.size() <= kSmallGroup) {
    for (unsigned mask = 1; mask < 1U << group.size(); ++mask) {
      Group subset;
      for (size_t i = 0; i < group.size(); ++i) {
        if ((mask >> i & 1U) != 0) subset.push_back(group[i]);
      }
      groups.insert(subset);
    }
    return;
  }
  for (size_t i = 0; i < group.size(); ++i) {
    groups.insert({group[i]});
    for (size_t j = 0; j < i && group.size() <= 4 * kSmallGroup; ++j)
      groups.insert({group[j], group[i]});
  }
}

// Returns the groups of sizes that may have to agree, the likeliest first. Such sizes are equal, or
// are the same dimension in tensors of the same rank, as in a convolution's input and output.
std::vector<Group> groups_of(const std::vector<Size>& sizes) {
  std::map<int64_t, Group> equal;
  std::map<std::pair<size_t, size_t>, Group> alike;
  std::map<std::pair<int64_t, size_t>, Group> equal_and_alike;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const auto& [length, stored, view, dim, list, argument] = sizes[i];
    if (length <= 1) continue;
    equal[length].push_back(i);
    if (view == nullptr) continue;
    alike[{view->sizes.size(), dim}].push_back(i);
    equal_and_alike[{length, dim}].push_back(i);
  }
  std::set<Group> unique;
  for (const auto& [key, group] : equal) add_subsets(group, unique);
  for (const auto& [key, group] : equal_and_alike) unique.insert(group);
  for (const auto& [key, group] : alike) add_subsets(group, unique);
  std::vector<Group> groups(unique.begin(), unique.end());
  const auto likelihood = [&](const Group& group) {
    const bool agree = std::ranges::all_of(
        group, [&](size_t i) { return sizes[i].length == sizes[group[0]].length; });
    return std::pair(agree, group.size());
  };
  std::ranges::stable_sort(groups, std::greater<>(), likelihood);
  return groups;
}

// Removes the same number of items from each size in the group, as many as the failure allows. The
// first try keeps only the position of the bad element.
void trim_group(Reducer& reducer, const Group& group) {
  Capture before = reducer.best();
  const auto sizes = sizes_of(before);
  const auto operand = operand_of(before, reducer.failure());
  const auto& bad_element = reducer.failure().bad_element;
  const auto& found = reducer.failure().non_finite;
  int64_t shortest = INT64_MAX;
  int64_t hint = 0;
  for (const size_t i : group) {
    const auto& [length, stored, view, dim, list, argument] = sizes[i];
    shortest = std::min(shortest, length);
    if (operand && bad_element && view != nullptr && *view == operand->view)
      hint = bad_element->position[dim];
    if (found && view != nullptr && view->sizes.size() == found->position.size())
      hint = found->position[dim];
  }
  const bool contiguous = is_contiguous_case(before);
  const auto relations = find_count_relations(before);
  shrink_span(shortest, hint, [&](Span span) {
    if (reducer.stopped()) return false;
    Capture candidate = before;
    const auto edited = sizes_of(candidate);
    for (const size_t i : group) {
      const auto& [length, stored, view, dim, list, argument] = edited[i];
      const int64_t left = length - (shortest - span.length);
      if (list != nullptr)
        *list = Value::List(list->begin() + span.start, list->begin() + span.start + left);
      if (stored != nullptr) *stored = left;
      if (view != nullptr) view->offset += span.start * view->strides[dim];
    }
    std::vector<int64_t> lengths;
    lengths.reserve(edited.size());
    for (const Size& size : edited) lengths.push_back(size.current_length());
    if (contiguous) {
      candidate = made_contiguous(std::move(candidate));
    } else {
      take_snapshots(candidate);
    }
    const auto refitted = with_counts_refitted(candidate, relations, lengths);
    return reducer.attempt(std::move(candidate)) || (refitted && reducer.attempt(*refitted));
  });
}

}  // namespace

void trim_dims(Reducer& reducer) {
  if (reducer.best().ops.size() != 1) return;
  Capture single = reducer.best();
  const auto sizes = sizes_of(single);
  for (const auto& group : groups_of(sizes)) {
    // Stop if the groups' indices have become stale. That happens when a list is down to one item,
    // because `sizes_of` then lists the item and not the list's length.
    Capture current = reducer.best();
    const auto current_sizes = sizes_of(current);
    const auto is_list = [](const Size& size) { return size.list != nullptr; };
    if (reducer.stopped() || !std::ranges::equal(sizes, current_sizes, {}, is_list, is_list))
      return;
    trim_group(reducer, group);
  }
}

}  // namespace torchrepro::minimizer
