#include "replayer/analysis/verify/cases.h"

#include <algorithm>
#include <cstring>

#include "pytorch/ops/accuracy.h"
#include "replayer/engine/interpreter.h"
#include "replayer/engine/kernel.h"

namespace torchrepro::analysis {
namespace {

DType widened(DType dtype, DType real) {
  const NumberKind kind = info(dtype).kind;
  if (kind != NumberKind::kComplex) return kind == NumberKind::kFloat ? real : dtype;
  return static_cast<DType>(c10::toComplexType(static_cast<c10::ScalarType>(real)));
}

bool is_dtype_argument(const c10::FunctionSchema& schema, const std::string& name) {
  const auto index = schema.argumentIndexWithName(name);
  if (!index) return false;
  auto type = schema.arguments()[*index].real_type();
  if (type->kind() == c10::TypeKind::OptionalType) type = type->containedType(0);
  return type->kind() == c10::TypeKind::ScalarTypeType;
}

View view_of_input(const Capture& single, uint32_t storage) {
  View found;
  for_each_view(single.ops[0].arguments, [&](const View& view) {
    if (view.storage == storage) found = view;
  });
  return found;
}

class CaseRunner final : public replayer::Observer {
 public:
  CaseRunner(const Capture& ops, c10::Device device)
      : capture_(ops),
        interpreter_(ops, {.mode = device.is_cpu() ? Mode::kCpu : Mode::kGpu}, Depth::kKnown,
                     device, *this) {}

  std::optional<std::vector<Output>> run(std::span<const at::Tensor> inputs = {}) && {
    for (uint32_t storage = 0; storage < inputs.size(); ++storage) {
      if (inputs[storage].defined())
        interpreter_.memory().store(view_of_input(capture_, storage), inputs[storage]);
    }
    interpreter_.run();
    return failed_ ? std::nullopt : std::optional(std::move(outputs_));
  }

 private:
  void ran(const replayer::Call& call, const torch::jit::Stack& results) override {
    if (operator_of(capture_, capture_.ops[call.op]).effect != Effect::kCompute) return;
    const bool may_be_overwritten = call.op + 1 < capture_.ops.size();
    for (const auto& [id, values] :
         outputs_of(capture_, capture_.ops[call.op], call.op, results, interpreter_.memory()))
      outputs_.push_back({id, may_be_overwritten ? values.clone() : values});
  }
  void raised(const replayer::Call& /*call*/, const std::string& /*message*/) override {
    failed_ = true;
  }
  void skipped(const replayer::Call& call, replayer::Skip /*why*/,
               const std::string& /*detail*/) override {
    failed_ |= operator_of(capture_, capture_.ops[call.op]).effect == Effect::kCompute;
  }
  [[nodiscard]] bool is_done() const override { return failed_; }

  const Capture& capture_;
  replayer::Interpreter interpreter_;
  std::vector<Output> outputs_;
  bool failed_ = false;
};

}  // namespace

at::Tensor on_host(const at::Tensor& tensor) {
  return tensor.resolve_conj().resolve_neg().to(at::kCPU, tensor.scalar_type(), false,
                                                /*copy=*/true, at::MemoryFormat::Contiguous);
}

Blob blob_of(const at::Tensor& contiguous) {
  return {static_cast<int64_t>(contiguous.nbytes()),
          [contiguous](int64_t offset, std::span<std::byte> into) {
            std::memcpy(into.data(),
                        static_cast<const std::byte*>(contiguous.const_data_ptr()) + offset,
                        into.size());
          }};
}

LiveCase case_of(const Capture& capture, const Op& op,
                 const std::function<at::Tensor(const View&)>& input_of) {
  std::vector<at::Tensor> inputs;
  Capture single{.operators = {operator_of(capture, op)}, .end = {.devices_healthy = true}};
  Op& call = single.ops.emplace_back(
      Op{.arguments = op.arguments, .settings = op.settings, .default_dtype = op.default_dtype});
  const auto read = reads_of(capture, op);
  const auto written = writes_of(capture, op);
  std::vector<View> recorded;  // The recorded view behind each storage of the case.
  for_each_view(call.arguments, [&](View& view) {
    // A tensor that is only read gets a separate copy for each use. Perturbing the copies
    // independently then reveals cancellation, as in the cross product of a vector with itself.
    const auto same =
        std::ranges::count(written, view) > 0 ? std::ranges::find(recorded, view) : recorded.end();
    const auto storage = static_cast<uint32_t>(same - recorded.begin());
    const View contiguous = contiguous_view(storage, view.dtype, view.sizes);
    if (storage == recorded.size()) {
      recorded.push_back(view);
      single.storages.push_back({capture.storages[view.storage].device});
      const bool is_read = std::ranges::count(read, view) > 0 && byte_count(view) > 0;
      inputs.push_back(is_read ? input_of(view) : at::Tensor());
    }
    view = contiguous;
  });
  return {std::move(single), std::move(inputs)};
}

Capture with_snapshots(const LiveCase& live) {
  Capture single = live.ops;
  for (uint32_t storage = 0; storage < live.inputs.size(); ++storage) {
    if (!live.inputs[storage].defined()) continue;
    single.ops[0].snapshots.push_back({SnapshotKind::kInput, view_of_input(single, storage),
                                       blob_of(on_host(live.inputs[storage]))});
  }
  return single;
}

std::vector<Output> outputs_of(const Capture& capture, const Op& op, size_t index,
                               const torch::jit::Stack& results, replayer::Memory& memory) {
  const Operator& recorded = operator_of(capture, op);
  std::vector<Output> outputs;
  const auto add = [&](OutputId id, const at::Tensor& tensor) {
    if (!tensor.defined() || tensor.numel() == 0) return;
    const auto dense = tensor.layout() == c10::kStrided ? tensor : tensor.to_dense();
    outputs.push_back({id, dense.resolve_conj().resolve_neg()});
  };
  // An in-place or `out=` op returns the arguments that it writes, which must not be listed twice.
  bool returns_arguments = false;
  const auto handle = replayer::find_op(recorded);
  for (const auto& result : handle.schema().returns())
    returns_arguments |= result.alias_info() != nullptr;
  for (size_t slot = 0; slot < op.arguments.size() && !returns_arguments; ++slot) {
    if (!writes(recorded.parameters[slot].access)) continue;
    const Value& argument = op.arguments[slot];
    if (const auto* view = argument.as<View>()) add({index, true, slot}, memory.tensor(*view));
    const auto* list = argument.as<Value::List>();
    for (size_t item = 0; list != nullptr && item < list->size(); ++item) {
      if (const auto* view = (*list)[item].as<View>())
        add({index, true, slot, item}, memory.tensor(*view));
    }
  }
  const size_t count = ops::accuracy_of(recorded).first_result_only ? 1 : results.size();
  for (size_t slot = 0; slot < std::min(count, results.size()); ++slot) {
    const c10::IValue& result = results[slot];
    if (result.isTensor()) add({index, false, slot}, result.toTensor());
    if (!result.isList()) continue;
    const auto items = result.toListRef();
    for (size_t item = 0; item < items.size(); ++item) {
      if (items[item].isTensor()) add({index, false, slot, item}, items[item].toTensor());
    }
  }
  return outputs;
}

std::optional<std::vector<Output>> run_case(const Capture& ops) {
  return CaseRunner(ops, c10::kCPU).run();
}

std::optional<std::vector<Output>> run_live_case(const LiveCase& live, c10::Device device) {
  return CaseRunner(live.ops, device).run(live.inputs);
}

Capture in_float_dtype(Capture ops, DType real) {
  for (Op& op : ops.ops) {
    for_each_view_in_op(op, [&](View& view) { view.dtype = widened(view.dtype, real); });
    op.default_dtype = real;
    const Operator& recorded = operator_of(ops, op);
    const auto handle = replayer::find_op(recorded);
    const auto& schema = handle.schema();
    for (size_t i = 0; i < op.arguments.size(); ++i) {
      const std::string& name = recorded.parameters[i].name;
      auto* code = op.arguments[i].as<int64_t>();
      if (const auto value = ops::value_in_float64(name)) {
        op.arguments[i] = *value;
      } else if (code != nullptr && dtype_from_code(*code) && is_dtype_argument(schema, name)) {
        *code = static_cast<int64_t>(widened(static_cast<DType>(*code), real));
      }
    }
  }
  return ops;
}

}  // namespace torchrepro::analysis
