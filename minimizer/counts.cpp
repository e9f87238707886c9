#include "minimizer/counts.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "minimizer/operands.h"
#include "minimizer/sizes.h"
#include "pytorch/ops/parameters.h"
#include "replayer/python_runner/elements.h"

namespace torchrepro::minimizer {
namespace {

using Kind = CountRelation::Kind;

// Returns the argument's tensor of counts, or null. A mask may be an item in a list of indices.
const View* counting_view(const Capture& single, size_t argument) {
  const Op& op = single.ops[0];
  const bool named = ops::names_counts(operator_of(single, op).parameters[argument].name);
  const View* found = nullptr;
  for_each_view(op.arguments[argument], [&](const View& view) {
    const bool counts = view.dtype == DType::kBool || (named && is_discrete(view.dtype));
    if (counts && found == nullptr && python_runner::without_repeats(view) == view) found = &view;
  });
  return found;
}

// Returns the argument's counts, or an empty list if the argument holds no counts.
Shape read_counts(const Capture& single, size_t argument) {
  const Op& op = single.ops[0];
  Shape counts;
  if (const View* view = counting_view(single, argument)) {
    const Bytes bytes = python_runner::elements_of(contents(op.snapshots, *view));
    for (size_t at = 0; at < bytes.size(); at += info(view->dtype).size) {
      const python_runner::Element element =
          python_runner::read_element(view->dtype, std::span(bytes).subspan(at));
      const auto* number = std::get_if<int64_t>(&element);
      counts.push_back(number != nullptr                         ? *number
                       : element == python_runner::Element(true) ? 1
                                                                 : 0);
    }
  } else if (const auto* list = op.arguments[argument].as<Value::List>();
             list != nullptr &&
             ops::names_counts(operator_of(single, op).parameters[argument].name)) {
    for (const Value& item : *list) {
      if (const auto* number = item.as<int64_t>()) counts.push_back(*number);
    }
  }
  return counts;
}

void write_counts(Capture& single, size_t argument, const Shape& counts) {
  Op& op = single.ops[0];
  if (const View* view = counting_view(single, argument)) {
    const int64_t item = info(view->dtype).size;
    Bytes bytes(counts.size() * item);
    for (size_t i = 0; i < counts.size(); ++i) std::memcpy(&bytes[i * item], &counts[i], item);
    for (auto& snapshot : op.snapshots) {
      if (snapshot.view == *view) snapshot.bytes = Blob(bytes);
    }
  } else {
    Value::List list;
    for (const int64_t count : counts) list.push_back({count});
    op.arguments[argument] = {std::move(list)};
  }
}

// Sums in double, because integers from a capture could overflow.
double sum_of(const Shape& counts) { return std::accumulate(counts.begin(), counts.end(), 0.0); }

// Changes the counts, from the last to the first, until they add up to `wanted`. A negative count
// is left alone, because it may be the cause of the failure.
void refit_sum(Shape& counts, int64_t wanted, int64_t max_each) {
  auto missing = static_cast<int64_t>(std::clamp(wanted - sum_of(counts), -0x1p40, 0x1p40));
  for (auto count = counts.rbegin(); count != counts.rend(); ++count) {
    if (*count < 0) continue;
    const int64_t change = std::clamp(missing, -*count, std::max<int64_t>(max_each - *count, 0));
    *count += change;
    missing -= change;
  }
}

}  // namespace

std::vector<CountRelation> find_count_relations(Capture single) {
  const auto sizes = sizes_of(single);
  const auto& parameters = operator_of(single, single.ops[0]).parameters;
  std::vector<CountRelation> relations;
  for (size_t argument = 0; argument < parameters.size(); ++argument) {
    const Shape counts = read_counts(single, argument);
    if (counts.empty()) continue;
    const View* view = counting_view(single, argument);
    const bool is_mask = view != nullptr && view->dtype == DType::kBool;
    const bool are_offsets = ops::names_offsets(parameters[argument].name);
    const auto is_other = [&](size_t i) {
      return sizes[i].argument != argument &&
             !ops::names_counts(parameters[sizes[i].argument].name);
    };
    // Choose the size that the counts add up to, or else the smallest size that no count exceeds.
    std::optional<CountRelation> found;
    for (size_t i = 0; i < sizes.size() && !(found && found->kind == Kind::kSum); ++i) {
      if (!is_other(i)) continue;
      if (!are_offsets && sum_of(counts) == static_cast<double>(sizes[i].length) &&
          !(is_mask && sizes[i].view != nullptr && sizes[i].view->sizes == view->sizes)) {
        found = {Kind::kSum, argument, i};
      } else if (!is_mask && sizes[i].length >= std::ranges::max(counts) &&
                 (!found || sizes[i].length < sizes[found->size].length)) {
        found = {are_offsets ? Kind::kOffsets : Kind::kLargest, argument, i};
      }
    }
    if (found) relations.push_back(*found);
  }
  return relations;
}

std::optional<Capture> with_counts_refitted(Capture single,
                                            const std::vector<CountRelation>& relations,
                                            const std::vector<int64_t>& lengths) {
  bool changed = false;
  for (const auto& [kind, argument, size] : relations) {
    const Shape before = read_counts(single, argument);
    if (before.empty()) continue;
    Shape counts = before;
    if (kind == Kind::kSum) {
      const View* view = counting_view(single, argument);
      refit_sum(counts, lengths[size],
                view != nullptr && view->dtype == DType::kBool ? 1 : lengths[size]);
    } else {
      // Offsets that were cut from the middle of a list are shifted to start at 0.
      const int64_t start =
          kind == Kind::kOffsets ? std::max<int64_t>(std::ranges::min(counts), 0) : 0;
      for (auto& count : counts) count = std::min(count - start, lengths[size]);
    }
    if (counts == before) continue;
    write_counts(single, argument, counts);
    changed = true;
  }
  return changed ? std::optional(std::move(single)) : std::nullopt;
}

}  // namespace torchrepro::minimizer
