#include "replayer/analysis/nan/non_finite_event.h"

#include <c10/core/ScalarType.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "pytorch/ops/losses.h"
#include "pytorch/ops/names.h"
#include "replayer/analysis/nan/first_nan.h"
#include "replayer/analysis/nan/loss_curve.h"

namespace torchrepro {
namespace {

template <typename Element>
std::vector<int64_t> non_finite_offsets(const Bytes& bytes) {
  std::vector<int64_t> offsets;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Element)) {
    Element element{};
    std::memcpy(static_cast<void*>(&element), &bytes[at], sizeof element);
    if (!std::isfinite(static_cast<double>(element))) offsets.push_back(static_cast<int64_t>(at));
  }
  return offsets;
}

// In bytes. Nothing for a dtype that cannot be read here.
std::optional<std::vector<int64_t>> non_finite_offsets(const Bytes& bytes, DType dtype) {
  switch (static_cast<c10::ScalarType>(dtype)) {
    case c10::kHalf: return non_finite_offsets<c10::Half>(bytes);
    case c10::kBFloat16: return non_finite_offsets<c10::BFloat16>(bytes);
    case c10::kFloat: return non_finite_offsets<float>(bytes);
    case c10::kDouble: return non_finite_offsets<double>(bytes);
    default: return std::nullopt;
  }
}

// The tensor's bytes as they were first saved. Nothing unless it has no gaps and all were.
std::optional<Bytes> saved_bytes_of(const Capture& capture, const View& view) {
  const Range wanted = extent(view);
  if (wanted.size() != byte_count(view)) return std::nullopt;
  for (const Op& op : capture.ops) {
    for (const auto& [kind, saved, blob] : op.snapshots) {
      if (saved.storage != view.storage || kind != SnapshotKind::kInput || !is_contiguous(saved) ||
          blob.size() != byte_count(saved) || !extent(saved).contains(wanted)) {
        continue;
      }
      Bytes bytes(wanted.size());
      blob.read(wanted.begin - extent(saved).begin, bytes);
      return bytes;
    }
  }
  return std::nullopt;
}

void check_tensor(const Capture& capture, const BatchTensor& tensor, BatchCheck& check) {
  const View& view = tensor.view;
  if (is_discrete(view.dtype) || element_count(view.sizes) == 0) return;
  const auto bytes = saved_bytes_of(capture, view);
  const auto offsets = bytes ? non_finite_offsets(*bytes, view.dtype) : std::nullopt;
  if (!offsets && check.result == BatchCheck::Result::kFinite)
    check.result = BatchCheck::Result::kNotSaved;
  if (!offsets || offsets->empty()) return;
  if (std::exchange(check.result, BatchCheck::Result::kNotFinite) != BatchCheck::Result::kNotFinite)
    check.field = tensor.field;
  if (tensor.samples.empty() || tensor.edit != BatchTensor::Edit::kNone) return;
  std::set samples(check.non_finite_samples.begin(), check.non_finite_samples.end());
  for (const int64_t offset : *offsets) {
    const auto position = position_at(view, extent(view).begin + offset);
    if (position) samples.insert(tensor.samples.at(tensor.dim < 0 ? 0 : position->at(tensor.dim)));
  }
  samples.erase(BatchTensor::kUnknownSample);
  check.non_finite_samples.assign(samples.begin(), samples.end());
}

std::optional<BatchCheck> check_batch(const Capture& capture, size_t alarm) {
  std::vector<const BatchTensor*> tensors;
  for (const Op& op : std::span(capture.ops).first(alarm + 1)) {
    for (const auto& tensor : op.batch) {
      if (op.step == capture.ops[alarm].step) tensors.push_back(&tensor);
    }
  }
  if (tensors.empty()) return std::nullopt;
  // Later batches may have been fetched ahead, and the recorder has seen which one the loss is of.
  const BatchTensor* own = tensors.back();
  for (const BatchTensor* tensor : tensors) {
    if (!capture.losses.empty() && !tensor->samples.empty() &&
        tensor->samples == capture.losses.back().samples) {
      own = tensor;
    }
  }
  BatchCheck check{BatchCheck::Result::kFinite, own->loader, own->samples};
  std::erase(check.samples, BatchTensor::kUnknownSample);
  // A field's later tensors are copies of its first.
  std::set<std::string> fields;
  for (const BatchTensor* tensor : tensors) {
    if (tensor->batch == own->batch &&
        (tensor->field.empty() || fields.insert(tensor->field).second))
      check_tensor(capture, *tensor, check);
  }
  return check;
}

bool is_entry_for_statistics(const Capture& capture, size_t index) {
  const Op& op = capture.ops[index];
  const Value* name = find_argument(capture, op, "name");
  return operator_of(capture, op).name == ops::kNanCheck && name != nullptr &&
         *name == Value{std::string(ops::kNonFiniteStatistics)};
}

}  // namespace

std::optional<NonFiniteEvent> examine_non_finite_event(const Capture& capture) {
  const auto alarm = find_nan_check(capture);
  if (!alarm) return std::nullopt;
  NonFiniteEvent found{*alarm, analysis::examine_losses(capture.losses),
                       check_batch(capture, *alarm)};
  for (size_t index = 0; index <= *alarm; ++index) {
    if (is_entry_for_statistics(capture, index)) found.corrupted_buffer = index;
  }
  found.in_evaluation = !capture.losses.empty() && !capture.losses.back().trained;
  return found;
}

}  // namespace torchrepro
