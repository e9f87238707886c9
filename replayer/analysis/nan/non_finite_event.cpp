#include "replayer/analysis/nan/non_finite_event.h"

#include <c10/core/ScalarType.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "pytorch/ops/losses.h"
#include "pytorch/ops/names.h"
#include "replayer/analysis/nan/first_nan.h"
#include "replayer/analysis/nan/loss_curve.h"
#include "replayer/engine/ancestry.h"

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

// Returns the byte offset of each NaN and inf, or nullopt for a dtype that this function cannot
// decode.
std::optional<std::vector<int64_t>> non_finite_offsets(const Bytes& bytes, DType dtype) {
  switch (static_cast<c10::ScalarType>(dtype)) {
    case c10::kHalf: return non_finite_offsets<c10::Half>(bytes);
    case c10::kBFloat16: return non_finite_offsets<c10::BFloat16>(bytes);
    case c10::kFloat: return non_finite_offsets<float>(bytes);
    case c10::kDouble: return non_finite_offsets<double>(bytes);
    default: return std::nullopt;
  }
}

// Returns the tensor's bytes from the first snapshot that covers them all. Returns nullopt if there
// is no such snapshot, or if the tensor has gaps.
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

void check_tensor(const Capture& capture, const BatchTensor& tensor, BatchFiniteness& check) {
  const View& view = tensor.view;
  if (is_discrete(view.dtype) || element_count(view.sizes) == 0) return;
  const auto bytes = saved_bytes_of(capture, view);
  const auto offsets = bytes ? non_finite_offsets(*bytes, view.dtype) : std::nullopt;
  if (!offsets && check.result == BatchFiniteness::Result::kFinite)
    check.result = BatchFiniteness::Result::kNotSaved;
  if (!offsets || offsets->empty()) return;
  if (std::exchange(check.result, BatchFiniteness::Result::kNotFinite) !=
      BatchFiniteness::Result::kNotFinite)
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

std::optional<BatchFiniteness> check_batch(const Capture& capture, size_t nan_check) {
  std::vector<const BatchTensor*> tensors;
  for (const Op& op : std::span(capture.ops).first(nan_check + 1)) {
    for (const auto& tensor : op.batch) {
      if (op.step == capture.ops[nan_check].step) tensors.push_back(&tensor);
    }
  }
  if (tensors.empty()) return std::nullopt;
  // The last batch may have been prefetched, so prefer the batch that the recorder linked to the
  // loss.
  const BatchTensor* of_loss = tensors.back();
  for (const BatchTensor* tensor : tensors) {
    if (!capture.losses.empty() && !tensor->samples.empty() &&
        tensor->samples == capture.losses.back().samples) {
      of_loss = tensor;
    }
  }
  // An accumulated gradient comes from each of the step's batches.
  const bool is_gradient = capture.ops[nan_check].phase == Phase::kBackward;
  const auto read =
      is_gradient ? replayer::storages_behind(capture, nan_check) : std::set<uint32_t>();
  std::map<int64_t, const BatchTensor*> batches = {{of_loss->batch, of_loss}};
  for (const BatchTensor* tensor : tensors) {
    if (tensor->loader == of_loss->loader && read.contains(tensor->view.storage))
      batches.emplace(tensor->batch, tensor);
  }
  BatchFiniteness check{BatchFiniteness::Result::kFinite, of_loss->loader};
  for (const auto& [number, tensor] : batches) {
    std::ranges::remove_copy(tensor->samples, std::back_inserter(check.samples),
                             BatchTensor::kUnknownSample);
  }
  // Only a field's first tensor is checked, since its later tensors are copies.
  std::set<std::pair<int64_t, std::string>> fields;
  for (const BatchTensor* tensor : tensors) {
    if (batches.contains(tensor->batch) &&
        (tensor->field.empty() || fields.emplace(tensor->batch, tensor->field).second))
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
  const auto nan_check = find_nan_check(capture);
  if (!nan_check) return std::nullopt;
  NonFiniteEvent found{*nan_check, analysis::examine_losses(capture.losses),
                       check_batch(capture, *nan_check)};
  for (size_t index = 0; index <= *nan_check; ++index) {
    if (is_entry_for_statistics(capture, index)) found.corrupted_buffer = index;
  }
  found.in_evaluation = !capture.losses.empty() && !capture.losses.back().trained;
  return found;
}

}  // namespace torchrepro
