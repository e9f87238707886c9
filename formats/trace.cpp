#include "formats/trace.h"

#include <algorithm>

namespace torchrepro {
namespace {

void for_each_argument(const Capture& capture, const Op& op, bool (*wanted)(Access),
                       const ViewVisitor& visit) {
  const auto& parameters = operator_of(capture, op).parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (wanted(parameters[i].access)) for_each_view(op.arguments[i], visit);
  }
}

}  // namespace

void for_each_read(const Capture& capture, const Op& op, const ViewVisitor& visit) {
  for_each_argument(capture, op, reads, visit);
}

void for_each_write(const Capture& capture, const Op& op, const ViewVisitor& visit) {
  if (operator_of(capture, op).effect == Effect::kView) return;
  for_each_argument(capture, op, writes, visit);
  // A result that is also an argument counts as written only if that parameter's access says so.
  for_each_view(op.results, [&](const View& result) {
    bool is_argument = false;
    for_each_view(op.arguments, [&](const View& view) { is_argument |= view == result; });
    if (!is_argument) visit(result);
  });
}

std::vector<View> reads_of(const Capture& capture, const Op& op) {
  std::vector<View> views;
  for_each_read(capture, op, [&](const View& view) { views.push_back(view); });
  return views;
}

std::vector<View> writes_of(const Capture& capture, const Op& op) {
  std::vector<View> views;
  for_each_write(capture, op, [&](const View& view) { views.push_back(view); });
  return views;
}

std::vector<View> possible_reads_of(const Capture& capture, const Op& op) {
  std::vector<View> views;
  const auto add = [&](const View& view) {
    if (std::ranges::find(views, view) == views.end()) views.push_back(view);
  };
  if (operator_of(capture, op).effect == Effect::kExternal) {
    for_each_argument(capture, op, [](Access access) { return access != Access::kShapeOnly; }, add);
  } else {
    for_each_read(capture, op, add);
  }
  return views;
}

const Operator& operator_of(const Capture& capture, const Op& op) {
  return capture.operators[op.operator_id];
}

std::string full_name(const Operator& op) {
  return op.overload.empty() ? op.name : op.name + "." + op.overload;
}

std::optional<size_t> find_parameter(const Operator& op, std::string_view name) {
  for (size_t i = 0; i < op.parameters.size(); ++i) {
    if (op.parameters[i].name == name) return i;
  }
  return std::nullopt;
}

const Value* find_argument(const Capture& capture, const Op& op, std::string_view name) {
  const auto index = find_parameter(operator_of(capture, op), name);
  return index ? &op.arguments[*index] : nullptr;
}

Device device_of(const Capture& capture, const Op& op) {
  Device found;
  const auto consider = [&](const Device& device) {
    if (found.is_cpu() && !device.is_cpu()) found = device;
  };
  const auto consider_view = [&](const View& view) {
    consider(capture.storages[view.storage].device);
  };
  for_each_view(op.results, consider_view);
  for_each_view(op.arguments, consider_view);
  for (const auto& argument : op.arguments) {
    if (const auto* device = argument.as<Device>()) consider(*device);
  }
  return found;
}

bool uses_only_cpu(const Capture& capture) {
  return std::ranges::all_of(capture.storages, &Device::is_cpu, &Storage::device);
}

std::string fact(const Capture& capture, std::string_view key) {
  const auto found = capture.facts.find(key);
  return found == capture.facts.end() ? std::string() : found->second;
}

bool is_placed_at_forward_op(const Capture& capture, const Op& op) {
  if (op.forward_frame == 0) return false;
  if (operator_of(capture, op).effect != Effect::kExternal) return true;
  // The user's own `backward` method may have launched the kernel.
  for (uint32_t id = op.frame; id != 0; id = capture.frames[id - 1].caller) {
    const Frame& frame = capture.frames[id - 1];
    if (frame.file.find("/torch/autograd/") != std::string::npos) break;
    if (!frame.installed) return false;
  }
  return true;
}

const Frame* source_of(const Capture& capture, const Op& op) {
  return source_of(capture, is_placed_at_forward_op(capture, op) ? op.forward_frame : op.frame);
}

const Frame* source_of(const Capture& capture, uint32_t frame) {
  for (; frame != 0; frame = capture.frames[frame - 1].caller) {
    if (!capture.frames[frame - 1].installed) return &capture.frames[frame - 1];
  }
  return nullptr;
}

std::vector<const Frame*> stack_of(const Capture& capture, const Op& op) {
  std::vector<const Frame*> stack;
  for (uint32_t id = is_placed_at_forward_op(capture, op) ? op.forward_frame : op.frame; id != 0;
       id = stack.back()->caller) {
    stack.push_back(&capture.frames[id - 1]);
  }
  return stack;
}

std::string module_of(const Capture& capture, const Op& op) {
  for (uint32_t id = op.forward_frame != 0 ? op.forward_frame : op.frame; id != 0;
       id = capture.frames[id - 1].caller) {
    if (!capture.frames[id - 1].module.empty()) return capture.frames[id - 1].module;
  }
  return "";
}

int64_t count_in_group(const std::vector<Collective>& collectives, std::string_view group) {
  const auto last =
      std::ranges::find(collectives.rbegin(), collectives.rend(), group, &Collective::group);
  return last != collectives.rend() ? last->number : 0;
}

const GraphRun* graph_run_of(const Capture& capture, const Op& op) {
  return op.graph_run != 0 ? &capture.graph_runs.at(op.graph_run - 1) : nullptr;
}

bool is_in_inductor_graph(const Capture& capture, const Op& op) {
  const GraphRun* run = graph_run_of(capture, op);
  return run != nullptr && run->kind == GraphRun::Kind::kCompiled;
}

const Loader* loader_of(const Capture& capture, uint32_t loader) {
  return loader != 0 ? &capture.loaders.at(loader - 1) : nullptr;
}

Capture keep_ops(const Capture& capture, const std::vector<size_t>& ops) {
  Capture kept{capture.facts, {}, {}, capture.frames, {}, capture.end};
  kept.loaders = capture.loaders;
  kept.graph_runs = capture.graph_runs;
  kept.triton_kernels = capture.triton_kernels;
  std::map<uint32_t, uint32_t> operators;
  std::map<uint32_t, uint32_t> storages;
  const auto renumber = [](uint32_t& id, auto& numbers, const auto& from, auto& to) {
    const auto [entry, added] = numbers.try_emplace(id, to.size());
    if (added) to.push_back(from[id]);
    id = entry->second;
  };
  for (const size_t index : ops) {
    Op& op = kept.ops.emplace_back(capture.ops[index]);
    renumber(op.operator_id, operators, capture.operators, kept.operators);
    for_each_view_in_op(
        op, [&](View& view) { renumber(view.storage, storages, capture.storages, kept.storages); });
  }
  return kept;
}

}  // namespace torchrepro
