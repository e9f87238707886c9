#pragma once

#include "replayer/analysis/diagnosis.h"

// Declares the tables behind choose_advice. Only advice.cpp and the files that define the tables
// include this header. To add advice, add an enumerator to Advice, a row to a table, and the
// wording in replayer/report/.
namespace torchrepro::analysis {

template <typename Evidence>
struct AdviceRow {
  Advice advice;
  bool (*applies)(const Evidence&);
};

// Returns the advice of the first row that applies, or kNone.
template <typename Evidence, size_t Count>
Advice first_that_applies(const AdviceRow<Evidence> (&rows)[Count], const Evidence& evidence) {
  for (const auto& row : rows) {
    if (row.applies(evidence)) return row.advice;
  }
  return Advice::kNone;
}

// The failure must have a bad element.
Advice advice_for_bad_element(const Capture& capture, const Failed& failure, const Origin& origin);

// The failure must have `non_finite` set.
Advice advice_for_non_finite(const Capture& capture, const Failed& failure, const Origin& origin);

// The failure must have `fault` set.
Advice advice_for_fault(const Capture& capture, const Failed& failure);

Advice advice_for_memory(const Capture& capture, const MemoryExhaustion& exhaustion);

}  // namespace torchrepro::analysis
