#include "recorder/encoding/collective_log.h"

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "pytorch/ops/collectives.h"

namespace torchrepro::recorder {
namespace {

void add_tensors(const c10::IValue& value, std::vector<const at::Tensor*>& tensors) {
  if (value.isTensor() && value.toTensor().defined()) tensors.push_back(&value.toTensor());
  if (!value.isList()) return;
  for (const auto& item : value.toListRef()) add_tensors(item, tensors);
}

}  // namespace

std::optional<Collective> describe_collective(const HookedOp& op,
                                              c10::ArrayRef<c10::IValue> arguments) {
  const auto argument = [&](std::string_view name) -> const c10::IValue& {
    static const c10::IValue none;
    const auto index = find_parameter(op.description, name);
    return index ? arguments[*index] : none;
  };
  Collective call{.name = std::string(op.collective->name)};
  try {
    // Only virtual functions are called, so that this library also loads with a torch that lacks
    // c10d.
    const auto capsule = argument(ops::kGroupParameter).toObjectRef().getSlot(0).toCapsule();
    const auto& group = static_cast<const c10d::ProcessGroup&>(*capsule);
    call.group = group.getGroupName();
    call.group_size = group.getSize();
  } catch (const std::exception&) {
    return std::nullopt;
  }
  if (call.group.empty()) return std::nullopt;

  std::vector<const at::Tensor*> brought;
  add_tensors(argument(op.collective->input_parameter), brought);
  call.tensors = std::ssize(brought);
  if (!brought.empty()) {
    const auto dtype = dtype_from_code(static_cast<uint8_t>(brought[0]->scalar_type()));
    call.dtype = dtype.value_or(DType::kUInt8);
    call.sizes = brought[0]->sizes().vec();
  }
  std::vector<const at::Tensor*> agreed;
  add_tensors(argument(op.collective->same_size_parameter), agreed);
  if (!agreed.empty()) call.elements = 0;
  for (const auto* tensor : agreed) call.elements += tensor->numel();
  return call;
}

void CollectiveLog::add(const Collective& call) {
  if (stopped_) return;
  auto& header = journal_.header();
  const auto groups = std::span(header.groups).first(header.group_count);
  const auto name = call.group.substr(0, sizeof header.groups[0].name - 1);
  const size_t index =
      std::ranges::find_if(groups, [&](const auto& group) { return name == group.name.data(); }) -
      groups.begin();
  if (index == header.groups.size()) return stop();
  auto& group = header.groups[index];
  journal::put_text(group.name, name);
  group.size = call.group_size;
  if (index == groups.size()) ++header.group_count;

  auto& entry = group.calls[group.count % group.calls.size()];
  const Shape sizes =
      call.sizes.size() <= entry.sizes.size() ? call.sizes : Shape{element_count(call.sizes)};
  std::atomic_ref(entry.number).store(0);
  entry = {.sequence = ++last_sequence_,
           .step = call.step,
           .elements = call.elements,
           .frame = call.frame,
           .tensors = static_cast<uint32_t>(call.tensors),
           .dtype = static_cast<uint8_t>(call.dtype),
           .dims = static_cast<uint8_t>(sizes.size())};
  std::ranges::copy(sizes, entry.sizes.begin());
  journal::put_text(entry.name, call.name);
  std::atomic_ref(entry.number).store(++group.count);
}

void CollectiveLog::stop() {
  stopped_ = true;
  journal_.header().group_count = 0;
}

}  // namespace torchrepro::recorder
