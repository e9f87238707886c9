#include "replayer/analysis/samples/sample_evidence.h"

#include <algorithm>
#include <cmath>

namespace torchrepro::analysis {
namespace {

using Producer = Origin::Producer;

bool is_among(const std::vector<double>& values, double wanted) {
  return std::ranges::any_of(values, [&](double value) {
    return value == wanted || (std::isnan(value) && std::isnan(wanted));
  });
}

Producer producer_of(const BatchTensor& tensor, std::optional<double> value) {
  const CollatorValues& collator = tensor.collator;
  if (tensor.edit == BatchTensor::Edit::kUnrecorded) return Producer::kUnrecordedEdit;
  if (tensor.edit == BatchTensor::Edit::kInEarlierUse) return Producer::kEarlierEdit;
  if (value && is_among(collator.padding, *value)) return Producer::kCollatorPadding;
  if (value && is_among(collator.inserted, *value)) return Producer::kCollatorInserted;
  return collator.computed ? Producer::kCollatorComputed : Producer::kDataset;
}

}  // namespace

void SampleEvidence::add(const BatchTensor& tensor, const Shape& position,
                         std::optional<double> value) {
  const int64_t row = tensor.dim < 0 ? 0 : position[tensor.dim];
  // The rows of an expanded tensor share their memory, so an address does not identify a row.
  const bool has_row = !tensor.samples.empty() && (tensor.dim < 0 || tensor.samples.size() == 1 ||
                                                   tensor.view.strides[tensor.dim] != 0);
  const int64_t sample = has_row ? tensor.samples[row] : BatchTensor::kUnknownSample;
  const Producer produced_by = producer_of(tensor, value);
  if (!first_ || produced_by < first_->produced_by) {
    first_ = {.produced_by = produced_by,
              .row = has_row && tensor.dim >= 0 ? std::optional(row) : std::nullopt,
              .position = position,
              .field = tensor.field,
              .batch = tensor.batch,
              .edit_frame = tensor.edit_frame};
  }
  loaders_.insert(tensor.loader);
  const bool may_be_collators =
      !tensor.collator.padding.empty() || !tensor.collator.inserted.empty();
  has_unknown_sample_ |= sample == BatchTensor::kUnknownSample || (may_be_collators && !value);
  switch (produced_by) {
    case Producer::kDataset: with_own_value_.insert(sample); break;
    case Producer::kCollatorComputed:
      with_computed_value_.insert(sample);
      // With one row and no earlier step, nothing shows that the collator can produce a valid batch
      // at all.
      has_unknown_sample_ |= tensor.samples.size() == 1 && step_ == 0;
      break;
    case Producer::kCollatorPadding: with_padding_.insert(sample); break;
    case Producer::kCollatorInserted: break;
    case Producer::kUnrecordedEdit:
    case Producer::kEarlierEdit: has_unknown_sample_ = true; break;
  }
}

void SampleEvidence::fill_in(Origin& origin) const {
  if (!first_) return;
  origin.produced_by = first_->produced_by;
  origin.row = first_->row;
  origin.position = first_->position;
  origin.field = first_->field;
  origin.batch = first_->batch;
  origin.loader = loaders_.size() == 1 ? *loaders_.begin() : 0;
  origin.edit_frame = first_->edit_frame;
  if (has_unknown_sample_) return;
  const auto name = [&](const std::set<int64_t>& samples) {
    origin.samples.emplace(samples.begin(), samples.end());
  };
  if (!with_own_value_.empty()) {
    name(with_own_value_);
  } else if (with_computed_value_.size() == 1 && with_padding_.empty()) {
    name(with_computed_value_);
  } else if (with_padding_.size() == 1 && with_computed_value_.empty()) {
    name(with_padding_);
    origin.by_length = true;
  }
}

}  // namespace torchrepro::analysis
