#include "recorder/collector/graphs/compiled_ops.h"

#include <algorithm>
#include <set>

#include "pytorch/ops/inductor_recompose.h"
#include "pytorch/ops/names.h"
#include "recorder/collector/graphs/rewritten_frames.h"
#include "recorder/collector/graphs/symbols.h"

namespace torchrepro::collector {
namespace {

Value unknown() { return {Opaque{"not known"}}; }

bool is_in_optimizer(const Frame& frame) {
  return frame.file.find("/torch/optim/") != std::string::npos;
}

// Returns the node's name and the index in a term such as `split[1]`.
std::optional<std::pair<std::string, size_t>> item_taken_by(const Term& term) {
  const auto* index =
      term.kind == Term::Kind::kItem ? term.items[1].literal.as<int64_t>() : nullptr;
  if (index == nullptr || *index < 0 || term.items[0].kind != Term::Kind::kName)
    return std::nullopt;
  return std::pair(term.items[0].name, *index);
}

class Expander {
 public:
  Expander(const ParsedGraph& graph, const Op& entry, const Value::List& inputs,
           TraceBuilder& builder)
      : graph_(graph),
        entry_(entry),
        inputs_(inputs),
        builder_(builder),
        capture_(builder.capture()),
        first_own_storage_(capture_.storages.size()),
        caller_(find_caller()) {}

  CompiledOps run() && {
    const auto& [inputs, nodes, outputs] = graph_.text;
    for (size_t i = 0; i < inputs.size(); ++i) symbols_.bind(inputs[i], inputs_[i]);
    // A graph that failed to compile was never called, and has only the types of its inputs.
    for (size_t i = 0; i < inputs.size(); ++i)
      values_[inputs[i].name] = inputs_[i] == Value() ? new_value(inputs[i]) : inputs_[i];
    for (const Node& node : nodes) {
      if (const auto item = item_taken_by(node.value)) items_[item->first][item->second] = &node;
    }
    for (const Node& node : nodes) values_[node.name] = add(node);
    for (const Term& output : outputs) result_.outputs.push_back(value_of(output));
    result_.dynamic = !symbols_.empty();
    return std::move(result_);
  }

 private:
  // Returns the frame that becomes the caller of the graph's frames.
  [[nodiscard]] uint32_t find_caller() const {
    const uint32_t frame = entry_.phase == Phase::kBackward ? entry_.forward_frame : entry_.frame;
    std::set<std::pair<std::string_view, int>> seen;
    for (const Node& node : graph_.text.nodes) {
      if (!seen.emplace(node.source.file, node.source.line).second) continue;
      const Frame outermost = graph_.call_sites.stack_of(node.source, "").front();
      if (const auto caller = caller_of_rewritten(capture_, frame, outermost)) return *caller;
    }
    for (const TracedLine& line : graph_.call_sites.lines()) {
      if (const auto caller = caller_of_rewritten(capture_, frame, line.frame)) return *caller;
    }
    return frame_outside_torch(capture_, frame);
  }

  [[nodiscard]] std::string enclosing_module() const { return module_of(capture_, entry_); }

  Op op_at(const Node& node, std::string_view function) {
    Op op = in_place_of(entry_);
    uint32_t& id = entry_.phase == Phase::kBackward ? op.forward_frame : op.frame;
    if (node.source.file.empty() && !node.has_lost_source) return op;
    id = caller_;
    if (node.has_lost_source) return op;
    for (Frame& frame : graph_.call_sites.stack_of(node.source, function)) {
      if (is_in_optimizer(frame)) op.phase = Phase::kOptimizer;
      if (frame.module.starts_with('.')) {
        const auto outer = enclosing_module();
        frame.module = outer.empty() ? frame.module.substr(1) : outer + frame.module;
      }
      frame.caller = id;
      id = builder_.add_frame(frame);
    }
    return op;
  }

  // Returns the node's result, which is a number or a tensor in a new storage.
  Value new_value(const Node& node) {
    if (node.number) return symbols_.evaluate(*node.number).value_or(unknown());
    auto view = node.tensor ? symbols_.evaluate(*node.tensor) : std::nullopt;
    if (!node.tensor || !view) return unknown();
    view->storage = builder_.add_storage(node.tensor->device);
    return {*view};
  }

  [[nodiscard]] Value value_of(const Term& term) const {
    if (term.kind == Term::Kind::kLiteral) return term.literal;
    if (term.kind == Term::Kind::kFunction) return symbols_.evaluate(term).value_or(unknown());
    if (term.kind == Term::Kind::kList) {
      Value::List items;
      for (const Term& item : term.items) items.push_back(value_of(item));
      return {std::move(items)};
    }
    if (term.kind == Term::Kind::kAttribute) {
      const auto found = std::ranges::find(graph_.constants, term.name);
      if (found == graph_.constants.end()) return unknown();
      return inputs_[graph_.text.inputs.size() + (found - graph_.constants.begin())];
    }
    const auto item = item_taken_by(term);
    const auto found = values_.find(item ? item->first : term.name);
    if (found == values_.end() || (!item && term.kind != Term::Kind::kName)) return unknown();
    if (!item) return found->second;
    const auto* list = found->second.as<Value::List>();
    return list != nullptr && item->second < list->size() ? (*list)[item->second] : unknown();
  }

  Value add(const Node& node) {
    if (node.number) return new_value(node);
    const Term& term = node.value;
    if (term.kind != Term::Kind::kOp && term.kind != Term::Kind::kFunction &&
        term.kind != Term::Kind::kUnknown) {
      const Value value = value_of(term);
      return node.tensor && value.as<View>() == nullptr ? new_value(node) : value;
    }
    ops::GraphCall call{term.name};
    const size_t positional = term.items.size() - term.keywords.size();
    for (size_t i = 0; i < term.items.size(); ++i) {
      (i < positional ? call.positional.emplace_back()
                      : call.keywords[term.keywords[i - positional]]) = value_of(term.items[i]);
    }
    if (node.tensor) call.results = {new_value(node)};
    for (const auto& [index, item] : items_[node.name]) {
      call.results.resize(index + 1);
      call.results[index] = new_value(*item);
    }
    std::vector<Value> tensors = call.results;
    for (const auto& ordinary : ops::recompose(call, context_for(node))) {
      auto made = add_call(node, ordinary);
      // Only binding a call shows where a view lies, or which argument the call returns.
      if (ordinary.results.empty() || ordinary.results == call.results) tensors = std::move(made);
    }
    if (term.kind == Term::Kind::kUnknown) add_unknown_writer(node);
    return node.tensor && !tensors.empty() ? tensors[0] : Value{std::move(tensors)};
  }

  ops::GraphContext context_for(const Node& node) {
    const auto device_of = [this](const View& view) {
      return capture_.storages[view.storage].device;
    };
    return {[this, device_of](const View& beside, DType dtype, const Shape& sizes) {
              return contiguous_view(builder_.add_storage(device_of(beside)), dtype, sizes);
            },
            [this](const Value& tensor) -> const ops::GraphCall* {
              const auto* view = tensor.as<View>();
              const auto found = view != nullptr ? makers_.find(view->storage) : makers_.end();
              return found != makers_.end() ? &found->second : nullptr;
            },
            device_of, [this, &node] { return graph_.call_sites.calls_on(node.source); }};
  }

  std::vector<Value> add_call(const Node& node, const ops::GraphCall& call) {
    auto bound = ops::bind_call(call);
    if (!bound) {
      add_opaque_launch(node, call);
      return call.results;
    }
    Op op = op_at(node, ops::short_name(bound->op.name));
    op.operator_id = builder_.add_operator(bound->op);
    op.arguments = std::move(bound->arguments);
    op.results = std::move(bound->results);
    op.random = bound->random;
    for_each_write(capture_, op, [&](const View& view) { makers_[view.storage] = call; });
    result_.ops.push_back(std::move(op));
    return std::move(bound->tensors);
  }

  // A graph writes only to the inputs that Inductor lists as written, and to its own storages.
  [[nodiscard]] bool may_be_written(const View& view) const {
    return view.storage >= first_own_storage_ ||
           std::ranges::any_of(graph_.written, [&](int64_t i) {
             const auto* input = inputs_[i].as<View>();
             return input != nullptr && input->storage == view.storage;
           });
  }

  void add_opaque_launch(const Node& node, const ops::GraphCall& call) {
    Value::List inputs;
    Value::List written;
    const bool may_write = ops::may_write_arguments(call);
    const auto add_input = [&](const View& view) {
      inputs.push_back({view});
      if (may_write && may_be_written(view)) written.push_back({view});
    };
    for_each_view(call.positional, add_input);
    for (const auto& [name, value] : call.keywords) for_each_view(value, add_input);
    const auto op = ops::short_name(std::string_view(call.op).substr(0, call.op.find('.')));
    result_.ops.push_back(builder_.opaque_launch(
        op_at(node, op),
        {LaunchKind::kInductorGraph,
         std::string(op.empty() ? node.name : op) + " of torch.compile's code", std::move(inputs),
         std::move(written)},
        call.results));
  }

  // A line that cannot be parsed may have written to any tensor.
  void add_unknown_writer(const Node& node) {
    ops::GraphCall call;
    for (const auto& [name, value] : values_) call.positional.push_back(value);
    add_opaque_launch(node, call);
  }

  const ParsedGraph& graph_;
  const Op& entry_;
  const Value::List& inputs_;
  TraceBuilder& builder_;
  Capture& capture_;
  size_t first_own_storage_;
  uint32_t caller_;
  Symbols symbols_;
  std::unordered_map<std::string, Value> values_;
  // For each node that returns several values, the nodes that take each value.
  std::unordered_map<std::string, std::map<size_t, const Node*>> items_;
  // The call that last wrote to each storage.
  std::unordered_map<uint32_t, ops::GraphCall> makers_;
  CompiledOps result_;
};

}  // namespace

CompiledOps ops_of_call(const ParsedGraph& graph, const Op& entry, const Value::List& inputs,
                        TraceBuilder& builder) {
  return Expander(graph, entry, inputs, builder).run();
}

}  // namespace torchrepro::collector
