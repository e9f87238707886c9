#pragma once

#include "replayer/analysis/diagnosis.h"

// The tables behind choose_advice. Only advice.cpp and the files that hold them include this.
namespace torchrepro::analysis {

template <typename Evidence>
struct AdviceRow {
  Advice advice;
  bool (*applies)(const Evidence&);
};

// That of the first row that applies.
template <typename Evidence, size_t Count>
Advice first_that_applies(const AdviceRow<Evidence> (&rows)[Count], const Evidence& evidence) {
  for (const auto& row : rows) {
    if (row.applies(evidence)) return row.advice;
  }
  return Advice::kNone;
}

// For a failure that has a bad element.
Advice advice_for_bad_element(const Capture& capture, const Failed& failure, const Origin& origin);

// For one that has a NaN or an inf.
Advice advice_for_non_finite(const Capture& capture, const Failed& failure, const Origin& origin);

// For a job that ran out of memory.
Advice advice_for_memory(const Capture& capture, const MemoryExhaustion& exhaustion);

}  // namespace torchrepro::analysis
