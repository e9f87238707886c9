#include "replayer/scanner/batch_check.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "pytorch/ops/moves.h"
#include "pytorch/ops/names.h"
#include "pytorch/ops/python_checks.h"
#include "pytorch/ops/safety.h"
#include "replayer/engine/kernel.h"
#include "replayer/engine/rules.h"

namespace torchrepro::scanner {
namespace {

using replayer::Unavailable;
using Kind = Result::Kind;

constexpr size_t kMostValues = 8;
constexpr int64_t kMostElementsRead = 1024;
constexpr size_t kMostKnownResults = 100'000;

bool is_discrete(const at::Tensor& tensor) {
  return c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/true);
}

// Returns true for a mask whose values are known. The number of true elements in a mask can decide
// the shape of a result.
bool is_mask_with_values(const at::Tensor& tensor) {
  return !tensor.is_meta() && tensor.scalar_type() == at::kBool;
}

bool has_layout(const at::Tensor& tensor, const View& view) {
  return tensor.sizes() == view.sizes &&
         tensor.scalar_type() == static_cast<c10::ScalarType>(view.dtype);
}

// Returns a cache key that holds everything on which an op without values depends.
Shape key_of(const PlanOp& plan_op, const Op& op, const std::vector<at::Tensor>& inputs) {
  Shape key = {static_cast<int64_t>(plan_op.op)};
  for (const auto& input : inputs) {
    key.insert(key.end(), {static_cast<int64_t>(input.scalar_type()), input.dim()});
    key.insert(key.end(), input.sizes().begin(), input.sizes().end());
  }
  for (const auto& size : plan_op.sizes) {
    const Value& argument = op.arguments[size.argument];
    key.push_back(
        *(size.item ? (*argument.as<Value::List>())[*size.item] : argument).as<int64_t>());
  }
  return key;
}

void add_tensors(const c10::IValue& value, std::vector<at::Tensor>& tensors) {
  if (value.isTensor() && value.toTensor().defined()) tensors.push_back(value.toTensor());
  if (!value.isList()) return;
  for (const auto& item : value.toListRef()) add_tensors(item, tensors);
}

}  // namespace

BatchCheck::BatchCheck(const SampleRequest& request, Plan plan)
    : trace_(request.trace), defect_(request.defect), plan_(std::move(plan)) {
  if (defect_.kind == BatchDefect::Kind::kBadValue)
    operand_ = ops::checked_operands(trace_, trace_.ops[defect_.op]).at(defect_.tensor);
  // Only the fields that the plan uses are bound, since the other fields would slow down each
  // check.
  std::vector<bool> used(plan_.nodes.size());
  const auto use_inputs = [&](const PlanOp& plan_op) {
    for (const size_t id : plan_op.inputs) used[id] = true;
    for (const auto& size : plan_op.sizes) used[size.node] = true;
  };
  for (const size_t id : plan_.order) use_inputs(plan_.ops[id]);
  if (defect_.is_in_values()) {
    used[plan_.checked] = true;
  } else {
    use_inputs(plan_.ops.back());
  }
  if (plan_.limit) used[plan_.limit->node] = true;
  for (size_t id = 0; id < used.size(); ++id) {
    tensors_.push_back(plan_.nodes[id].constant);
    if (used[id] && !plan_.nodes[id].field.empty()) fields_.push_back(id);
  }
}

void BatchCheck::bind(const Fields& batch) {
  for (const size_t id : fields_) {
    const Node& node = plan_.nodes[id];
    const auto found = batch.find(node.field);
    if (found == batch.end()) throw Unavailable(fmt::format("{} is not a tensor", node.field));
    // A batch may share memory with the dataset, so its tensors are copied if the plan writes in
    // place.
    tensors_[id] = found->second.to(at::device(at::kCPU), false, plan_.writes_in_place);
  }
}

int64_t BatchCheck::size_of(const TakenSize& size) const {
  const at::Tensor& tensor = tensors_[size.node];
  if (!tensor.defined() || size.end_dim > tensor.dim())
    throw Unavailable("a tensor has fewer dimensions than the recorded one");
  if (size.end_dim == 0) return tensor.item<int64_t>();
  return element_count(tensor.sizes().slice(size.first_dim, size.end_dim - size.first_dim));
}

Op BatchCheck::with_new_sizes(const PlanOp& plan_op) const {
  const Op& recorded = trace_.ops[plan_op.op];
  Op op{.operator_id = recorded.operator_id, .arguments = recorded.arguments};
  for (const auto& size : plan_op.sizes) {
    Value& argument = op.arguments[size.argument];
    (size.item ? (*argument.as<Value::List>())[*size.item] : argument) = Value{size_of(size)};
  }
  // `to(device)` is recorded with the dtype that its input happened to have. Dropping that argument
  // keeps the new batch's dtype.
  const auto* move = ops::move_of(operator_of(trace_, op));
  const auto dtype = find_parameter(operator_of(trace_, op), "dtype");
  if (move != nullptr && move->whole_copy && dtype && !plan_op.inputs.empty() &&
      op.arguments[*dtype] ==
          Value{static_cast<int64_t>(plan_.nodes[plan_op.inputs[0]].view.dtype)}) {
    op.arguments[*dtype] = {};
  }
  return op;
}

BatchCheck::Tensors BatchCheck::inputs_of(const PlanOp& plan_op) const {
  Tensors inputs;
  for (const size_t id : plan_op.inputs) {
    if (!tensors_[id].defined()) throw Unavailable("no recorded op made one of the tensors");
    inputs.push_back(tensors_[id]);
  }
  return inputs;
}

BatchCheck::Tensors BatchCheck::call(const Op& op, const Tensors& inputs, Backend backend) {
  const Operator& recorded = operator_of(trace_, op);
  if (const Value* size = find_argument(trace_, op, "size");
      ops::is_reshape(recorded.name) && size != nullptr && size->as<Value::List>() != nullptr) {
    Shape sizes;
    for (const auto& item : *size->as<Value::List>()) sizes.push_back(std::get<int64_t>(item.data));
    return {inputs.at(0).reshape(sizes)};
  }
  auto found = handles_.find(op.operator_id);
  if (found == handles_.end()) {
    const auto handle = replayer::find_op(recorded);
    if (!ops::is_arithmetic(handle.schema()))
      throw Unavailable(fmt::format("{} is not run", recorded.name));
    found = handles_.emplace(op.operator_id, handle).first;
  }
  std::vector<View> views;
  for_each_view(op.arguments, [&](const View& view) { views.push_back(view); });
  const c10::Device device = backend == Backend::kMeta ? at::kMeta : at::kCPU;
  const auto tensor_for = [&](const View& view, const Parameter& parameter) {
    const at::Tensor& tensor = inputs.at(std::ranges::find(views, view) - views.begin());
    if (backend == Backend::kMeta)
      return is_mask_with_values(tensor) && parameter.name == "indices" ? tensor
                                                                        : tensor.to(device);
    if (!tensor.is_meta()) return tensor;
    const auto options = tensor.options().device(device);
    return writes(parameter.access) ? at::zeros(tensor.sizes(), options)
                                    : at::zeros({}, options).expand(tensor.sizes());
  };
  auto stack = replayer::build_arguments(found->second.schema(), recorded, op,
                                         {tensor_for, [&](const Device&) { return device; }});
  if (!defect_.is_in_values() && op.operator_id == trace_.ops[defect_.op].operator_id)
    ops::check_as_python_does(found->second.schema(), stack);
  replayer::call(found->second, stack, device);
  Tensors results;
  for (const auto& result : stack) add_tensors(result, results);
  return results;
}

BatchCheck::Tensors BatchCheck::call_without_values(const PlanOp& plan_op, const Op& op,
                                                    const Tensors& inputs) {
  const bool selects = std::ranges::any_of(inputs, is_mask_with_values) &&
                       find_parameter(operator_of(trace_, op), "indices");
  if (selects) return call(op, inputs, Backend::kMeta);
  auto key = key_of(plan_op, op, inputs);
  if (const auto known = known_results_.find(key); known != known_results_.end())
    return known->second;
  Tensors results;
  const auto is_as_recorded = [&](const at::Tensor& input, size_t id) {
    return has_layout(input, plan_.nodes[id].view);
  };
  if (key == key_of(plan_op, trace_.ops[plan_op.op], inputs) &&
      std::ranges::equal(inputs, plan_op.inputs, is_as_recorded)) {
    for (const size_t id : plan_op.results) results.push_back(meta_tensor(plan_.nodes[id].view));
  } else {
    results = call(op, inputs, Backend::kMeta);
  }
  if (known_results_.size() >= kMostKnownResults) known_results_.clear();
  return known_results_[std::move(key)] = std::move(results);
}

void BatchCheck::run(const PlanOp& plan_op) {
  const Op op = with_new_sizes(plan_op);
  const Tensors inputs = inputs_of(plan_op);
  const Tensors results = plan_op.has_values ? call(op, inputs, Backend::kCpu)
                                             : call_without_values(plan_op, op, inputs);
  for (size_t i = 0; i < plan_op.results.size(); ++i) {
    const size_t id = plan_op.results[i];
    // An op such as `unbind` gives fewer results for a smaller batch.
    if (plan_.nodes[id].made_by && &plan_.ops[*plan_.nodes[id].made_by] == &plan_op)
      tensors_[id] = i < results.size() ? results[i] : at::Tensor();
  }
}

at::Tensor BatchCheck::bad_elements_in(const at::Tensor& values) const {
  if (operand_) return replayer::bad_elements_in(*operand_, values);
  if (plan_.sign == BatchDefect::Sign::kNone) return ~values.isfinite();
  if (plan_.sign == BatchDefect::Sign::kZeroDivisor) return values.eq(0);
  const auto labels = ops::checked_operands(trace_, trace_.ops[defect_.op]).at(0);
  const auto ignored = values.eq(labels.exempt.value());
  return ignored.logical_and(ignored.all());
}

Result BatchCheck::check_values() {
  const at::Tensor& values = tensors_[plan_.checked];
  if (!values.defined() || values.is_meta()) throw Unavailable("the checked values are not known");
  if (operand_ && plan_.limit) operand_->limit = size_of(*plan_.limit);
  const auto bad = bad_elements_in(values);
  const auto found = bad.flatten().nonzero().contiguous();
  if (found.numel() == 0) return {};
  const std::span places(found.const_data_ptr<int64_t>(),
                         std::min(found.numel(), kMostElementsRead));
  Result result{.kind = Kind::kFails,
                .position = unravel(places[0], values.sizes().vec()),
                .count = found.numel()};
  const auto flat = values.flatten();
  for (const int64_t place : places) {
    const Number value = replayer::number_at(flat, place);
    const auto is_same = [&](const Number& other) {
      return other == value || (std::isnan(as_real(other)) && std::isnan(as_real(value)));
    };
    if (std::ranges::none_of(result.values, is_same)) result.values.push_back(value);
    if (result.values.size() == kMostValues) break;
  }
  return result;
}

bool BatchCheck::is_rejected(const Op& op, const Tensors& inputs, Backend backend) {
  try {
    call(op, inputs, backend);
    return false;
  } catch (const Unavailable&) {
    throw;
  } catch (const c10::NotImplementedError&) {
    return backend != Backend::kMeta;
  } catch (const std::exception&) {
    return true;
  }
}

// The meta device omits some of a kernel's checks. So it replaces the CPU only if it rejects the
// recorded call too, and if no mask or index can decide the outcome.
Result BatchCheck::check_arguments() {
  const PlanOp& plan_op = plan_.ops.back();
  const Op op = with_new_sizes(plan_op);
  const Tensors inputs = inputs_of(plan_op);
  const auto decides = [](const at::Tensor& input) {
    return !input.is_meta() && is_discrete(input);
  };
  bool rejected = false;
  if (std::ranges::any_of(inputs, decides)) {
    rejected = is_rejected(op, inputs, Backend::kCpu);
  } else {
    if (!rejection_backend_) {
      Tensors recorded;
      for (const size_t id : plan_op.inputs) recorded.push_back(meta_tensor(plan_.nodes[id].view));
      rejection_backend_ = Backend::kCpu;
      if (is_rejected(trace_.ops[plan_op.op], recorded, Backend::kMeta))
        rejection_backend_ = Backend::kMeta;
    }
    if (known_rejections_.size() >= kMostKnownResults) known_rejections_.clear();
    auto key = key_of(plan_op, op, inputs);
    const auto known = known_rejections_.find(key);
    rejected = known != known_rejections_.end() ? known->second
                                                : is_rejected(op, inputs, *rejection_backend_);
    known_rejections_.emplace(std::move(key), rejected);
  }
  return {rejected ? Kind::kFails : Kind::kPasses};
}

Result BatchCheck::check(const Fields& batch) {
  // Ops were recorded below autograd and autocast, so they run below both here too.
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const c10::impl::ExcludeDispatchKeyGuard below_autocast(c10::autocast_dispatch_keyset);
  const PlanOp* running = nullptr;
  try {
    bind(batch);
    for (const size_t id : plan_.order) run(*(running = &plan_.ops[id]));
    running = nullptr;
    return defect_.is_in_values() ? check_values() : check_arguments();
  } catch (const Unavailable& error) {
    return {Kind::kUnchecked, error.what()};
  } catch (const std::exception& error) {
    // An earlier call of the same operator counts as the same failure. For example, an even shorter
    // audio clip fails in an earlier convolution.
    const bool same_argument_error =
        !defect_.is_in_values() && running != nullptr && running->sizes.empty() &&
        trace_.ops[running->op].operator_id == trace_.ops[defect_.op].operator_id;
    return {same_argument_error ? Kind::kFails : Kind::kUnchecked, first_line(error.what())};
  }
}

}  // namespace torchrepro::scanner
