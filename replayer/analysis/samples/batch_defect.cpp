#include "replayer/analysis/samples/batch_defect.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "formats/cause.h"
#include "formats/facts.h"
#include "pytorch/ops/moves.h"
#include "replayer/analysis/nan/blame.h"
#include "replayer/engine/ancestry.h"

namespace torchrepro {
namespace {

using Producer = Origin::Producer;

// Returns the batch tensors of the op's step that the op may depend on. If there are none, returns
// all of the step's batch tensors up to the op.
std::vector<const BatchTensor*> batches_behind(const Capture& capture, size_t index) {
  const auto read = replayer::storages_behind(capture, index);
  std::vector<const BatchTensor*> all;
  std::vector<const BatchTensor*> behind;
  for (const Op& op : std::span(capture.ops).first(index + 1)) {
    for (const auto& tensor : op.batch) {
      if (op.step != capture.ops[index].step || tensor.loader == 0) continue;
      all.push_back(&tensor);
      if (read.contains(tensor.view.storage)) behind.push_back(&tensor);
    }
  }
  return behind.empty() ? all : behind;
}

// Returns the latest batch that an op has computed with. A batch that was only copied to a device
// does not count, since it may have been prefetched.
int64_t latest_used_batch(const Capture& capture) {
  std::map<uint32_t, int64_t> batch_in_storage;
  int64_t latest = 0;
  for (const Op& op : capture.ops) {
    for (const auto& tensor : op.batch) batch_in_storage[tensor.view.storage] = tensor.batch;
    if (ops::move_of(capture, op) != nullptr || operator_of(capture, op).effect == Effect::kView)
      continue;
    for_each_read(capture, op, [&](const View& view) {
      if (const auto found = batch_in_storage.find(view.storage); found != batch_in_storage.end())
        latest = std::max(latest, found->second);
    });
  }
  return latest;
}

std::optional<BatchDefect> with_batch(const Capture& capture, BatchDefect defect) {
  const auto tensors = batches_behind(capture, defect.op);
  if (tensors.empty()) return std::nullopt;
  const BatchTensor& last = *tensors.back();
  const auto is_of_other = [&](const BatchTensor* one) { return one->loader != last.loader; };
  if (!defect.named.empty() && std::ranges::any_of(tensors, is_of_other)) return std::nullopt;
  defect.loader = last.loader;
  defect.batch = last.batch;
  return defect;
}

std::optional<BatchDefect> defect_of_values(const Capture& capture, const Diagnosis& diagnosis,
                                            BatchDefect defect) {
  const Origin& origin = diagnosis.origin;
  if (diagnosis.recomputation.divergence || origin.unrecorded_write ||
      origin.kind == Origin::Kind::kWeight || origin.kind == Origin::Kind::kInput ||
      origin.produced_by >= Producer::kUnrecordedEdit) {
    return std::nullopt;
  }
  defect.named = origin.samples.value_or(Shape());
  if (origin.kind != Origin::Kind::kBatch) return with_batch(capture, std::move(defect));
  defect.values_are_in_named = origin.produced_by == Producer::kDataset;
  defect.loader = origin.loader;
  defect.batch = origin.batch;
  return defect.loader != 0 ? std::optional(defect) : std::nullopt;
}

std::optional<BatchDefect> defect_of_length(const Capture& capture,
                                            const OutOfMemory::LongBatch& batch) {
  for (const Op& op : capture.ops) {
    const auto tensor = std::ranges::find(op.batch, batch.batch, &BatchTensor::batch);
    if (tensor == op.batch.end() || tensor->loader == 0) continue;
    return BatchDefect{
        .kind = BatchDefect::Kind::kTooLong,
        .op = static_cast<size_t>(&op - capture.ops.data()),
        .loader = tensor->loader,
        .batch = batch.batch,
        .field = batch.field,
        .row_elements = std::min(batch.row_elements_before, int64_t{INT32_MAX}) * batch.kFactor};
  }
  return std::nullopt;
}

std::optional<BatchDefect> find_batch_defect(const Capture& capture, const Diagnosis& diagnosis) {
  using enum BatchDefect::Kind;
  const Failed* failure = diagnosis.replay.failure();
  if (const auto batch = parse_integer(fact(capture, facts::kLoadErrorBatch));
      batch && (failure == nullptr || failure->unnoticed)) {
    return BatchDefect{.kind = kLoadError,
                       .loader = capture.findings.loader,
                       .batch = *batch,
                       .used_batch = latest_used_batch(capture)};
  }
  if (const auto memory = stored_cause_as<OutOfMemory>(capture); memory && memory->long_batch)
    return defect_of_length(capture, *memory->long_batch);
  if (failure == nullptr || !failure->op) {
    const JobEnd& job = diagnosis.job;
    if (failure != nullptr || !job.is_argument_error || !job.fatal_op || !job.misplaced.empty())
      return std::nullopt;
    return with_batch(capture, {.kind = kArgumentError, .op = *job.fatal_op});
  }
  const size_t op = *failure->op;
  if (failure->fault) {
    if (!failure->fault->suspect) return std::nullopt;
    return defect_of_values(capture, diagnosis, {.kind = kStrayAccess, .op = op});
  }
  if (const auto& found = failure->non_finite) {
    const bool made = found->source == NonFinite::Source::kMade;
    if (!made && found->source != NonFinite::Source::kAlreadyInInput) return std::nullopt;
    return defect_of_values(capture, diagnosis,
                            {kNotFinite, op, found->tensor, made, found->position,
                             analysis::sign_of(capture, *failure)});
  }
  const auto operand = operand_of(capture, *failure);
  if (operand && failure->bad_element && !ops::is_count(operand->check->rule)) {
    return defect_of_values(
        capture, diagnosis,
        {kBadValue, op, failure->bad_element->operand, false, failure->bad_element->position});
  }
  return failure->may_crash ? std::nullopt
                            : with_batch(capture, {.kind = kArgumentError, .op = op});
}

}  // namespace

void add_batch_defect(const Capture& capture, Diagnosis& diagnosis) {
  auto& defect = diagnosis.defect = find_batch_defect(capture, diagnosis);
  const SampleFindings& findings = capture.findings;
  if (!defect || findings.loader == 0 || findings.loader != defect->loader) return;
  const bool of_loading = defect->kind == BatchDefect::Kind::kLoadError;
  if (findings.op != (of_loading ? std::nullopt : std::optional(defect->op))) return;
  diagnosis.findings = &findings;
  defect->reference = findings.reference;
  defect->reference_layout = findings.reference_layout;
  Origin& origin = diagnosis.origin;
  if (findings.kind == SampleFindings::Kind::kBadValues && origin.samples != findings.samples) {
    origin.samples = defect->named = findings.samples;
    origin.by_trial = true;
    origin.by_length = false;
    origin.row.reset();
  }
  if (of_loading && findings.kind == SampleFindings::Kind::kSuspects) {
    origin = {};
    diagnosis.replay.outcome = Failed{.message = last_line(fact(capture, facts::kReported))};
  }
}

std::vector<int64_t> suspects_of(const Diagnosis& diagnosis) {
  const SampleFindings* findings = diagnosis.findings;
  return findings != nullptr && findings->kind == SampleFindings::Kind::kSuspects
             ? findings->samples
             : Shape();
}

std::vector<int64_t> blamed_samples(const Diagnosis& diagnosis) {
  return diagnosis.origin.samples.value_or(suspects_of(diagnosis));
}

const Loader* loader_behind(const Capture& capture, const Diagnosis& diagnosis) {
  if (diagnosis.origin.kind == Origin::Kind::kBatch)
    return loader_of(capture, diagnosis.origin.loader);
  const bool names_any = diagnosis.origin.samples || !suspects_of(diagnosis).empty();
  return diagnosis.defect && names_any ? loader_of(capture, diagnosis.defect->loader) : nullptr;
}

Scope scope_of(const Diagnosis& diagnosis) {
  const Origin& origin = diagnosis.origin;
  if (!diagnosis.defect || diagnosis.defect->loader == 0) return Scope::kNotOfSamples;
  if (const SampleFindings* findings = diagnosis.findings) {
    if (findings->kind >= SampleFindings::Kind::kBadValues) return Scope::kOfSamples;
    if (findings->kind == SampleFindings::Kind::kNotOfSamples) return Scope::kNotOfSamples;
  }
  if (origin.kind != Origin::Kind::kBatch) return Scope::kUnknown;
  if (origin.produced_by == Producer::kDataset)
    return origin.samples ? Scope::kOfSamples : Scope::kUnknown;
  return origin.produced_by == Producer::kCollatorComputed ? Scope::kUnknown : Scope::kNotOfSamples;
}

}  // namespace torchrepro
