#include "replayer/scanner/plan.h"

#include <ATen/ops/empty_strided.h>

#include <algorithm>
#include <set>

#include "pytorch/ops/checks.h"
#include "pytorch/ops/hazards.h"
#include "pytorch/ops/names.h"
#include "pytorch/ops/parameters.h"
#include "replayer/engine/memory.h"

namespace torchrepro::scanner {
namespace {

// Tracks what the ops so far have done to one storage.
struct StorageState {
  std::vector<size_t> nodes;
  std::vector<size_t> written_by;  // The plan ops with values that wrote to it in place.
  bool from_batch = false;
  bool lost_values = false;  // An op without values has written to it.
};

class Planner {
 public:
  Planner(const Capture& trace, const BatchDefect& defect)
      : trace_(trace),
        defect_(defect),
        saved_(trace, c10::kCPU),
        storages_(trace.storages.size()) {}

  std::optional<Plan> run() && {
    load_constants();
    for (size_t index = 0; index <= defect_.op; ++index) add_op(index);
    if (!(defect_.is_in_values() ? plan_values() : plan_argument_error())) return std::nullopt;
    return std::move(plan_);
  }

 private:
  // Loads the storages that no op writes to, since only those hold the same values for every batch.
  void load_constants() {
    std::set<uint32_t> written;
    for (const Op& op : trace_.ops) {
      if (operator_of(trace_, op).effect == Effect::kAllocate) continue;
      for_each_write(trace_, op, [&](const View& view) { written.insert(view.storage); });
    }
    for (const Op& op : trace_.ops) {
      for (const auto& snapshot : op.snapshots) {
        if (!written.contains(snapshot.view.storage)) saved_.load(snapshot, Certainty::kExact);
      }
    }
  }

  size_t add_node(Node node) {
    const size_t id = plan_.nodes.size();
    StorageState& storage = storages_[node.view.storage];
    storage.nodes.push_back(id);
    storage.from_batch |= node.from_batch;
    const bool gives_sizes = node.from_batch && (node.has_values || !defect_.is_in_values());
    for (int64_t dim = 0; gives_sizes && dim < std::ssize(node.view.sizes); ++dim)
      sizes_.try_emplace(node.view.sizes[dim],
                         TakenSize{.node = id, .first_dim = dim, .end_dim = dim + 1});
    plan_.nodes.push_back(std::move(node));
    return id;
  }

  [[nodiscard]] std::optional<size_t> find_node(const View& view) const {
    const auto& nodes = storages_[view.storage].nodes;
    const auto found = std::find_if(nodes.rbegin(), nodes.rend(),
                                    [&](size_t id) { return plan_.nodes[id].view == view; });
    return found != nodes.rend() ? std::optional(*found) : std::nullopt;
  }

  size_t node_of(const View& view) {
    if (const auto found = find_node(view)) return *found;
    // A view of the batch that no recorded op produced stays undefined, so a check that needs it is
    // inconclusive.
    if (storages_[view.storage].from_batch) return add_node({.view = view});
    const bool known = element_count(view.sizes) > 0 && is_known(saved_.certainty(view));
    return add_node({.view = view,
                     .constant = known ? saved_.tensor(view) : meta_tensor(view),
                     .has_values = known});
  }

  [[nodiscard]] bool has_values(size_t id) const {
    const Node& node = plan_.nodes[id];
    return node.has_values && !storages_[node.view.storage].lost_values;
  }

  void add_fields(const Op& op) {
    for (const auto& tensor : op.batch) {
      if (tensor.batch != defect_.batch || tensor.field.empty() || find_node(tensor.view)) continue;
      const size_t id = add_node(
          {.view = tensor.view, .field = tensor.field, .has_values = true, .from_batch = true});
      fields_.emplace_back(id, tensor.dim);
      if (tensor.dim >= 0) rows_.insert(tensor.view.sizes[tensor.dim]);
    }
  }

  // Finds consecutive dimensions of the node, at or after `next`, whose sizes multiply to `size`.
  [[nodiscard]] std::optional<TakenSize> size_from_dims(size_t id, int64_t size,
                                                        int64_t next) const {
    const Node& node = plan_.nodes[id];
    const int64_t rank = node.from_batch ? std::ssize(node.view.sizes) : 0;
    for (int64_t first = next; first < rank; ++first) {
      int64_t product = 1;
      for (int64_t end = first + 1; end <= rank && product < size; ++end) {
        product *= node.view.sizes[end - 1];
        if (product == size) return TakenSize{.node = id, .first_dim = first, .end_dim = end};
      }
    }
    return std::nullopt;
  }

  void find_sizes(const Op& op, PlanOp& plan_op) {
    const Operator& recorded = operator_of(trace_, op);
    const bool reshapes = ops::is_reshape(recorded.name) && !plan_op.inputs.empty();
    int64_t next_dim = 0;
    const auto consider = [&](const Value& value, size_t argument, std::optional<size_t> item) {
      const auto* size = value.as<int64_t>();
      if (size == nullptr || *size <= 1) return;
      auto taken = reshapes ? size_from_dims(plan_op.inputs[0], *size, next_dim) : std::nullopt;
      if (taken) {
        next_dim = taken->end_dim;
      } else if (const auto found = sizes_.find(*size); found != sizes_.end()) {
        taken = found->second;
        if (rows_.contains(*size)) counts_rows_.insert(plan_.ops.size());
      } else {
        return;
      }
      plan_op.sizes.push_back({argument, item, taken->node, taken->first_dim, taken->end_dim});
    };
    for (size_t i = 0; i < op.arguments.size(); ++i) {
      if (!ops::may_follow_batch(recorded.parameters[i].name)) continue;
      const auto* list = op.arguments[i].as<Value::List>();
      if (list == nullptr) consider(op.arguments[i], i, std::nullopt);
      for (size_t item = 0; list != nullptr && item < list->size(); ++item)
        consider((*list)[item], i, item);
    }
  }

  // Notes an integer that the program read from a tensor of the batch, as `int(lengths.min())`
  // does.
  void note_scalar(const Op& op, const PlanOp& plan_op) {
    const auto* value = op.results.size() == 1 ? op.results[0].as<int64_t>() : nullptr;
    if (value != nullptr && plan_op.inputs.size() == 1 && plan_op.has_values &&
        plan_.nodes[plan_op.inputs[0]].from_batch) {
      sizes_[*value] = {.node = plan_op.inputs[0]};
    }
  }

  void add_op(size_t index) {
    const Op& op = trace_.ops[index];
    const Effect effect = operator_of(trace_, op).effect;
    add_fields(op);
    if (index < defect_.op && op.ending != Ending::kReturned) return;
    PlanOp plan_op{.op = index, .has_values = effect != Effect::kExternal};
    bool from_batch = false;
    bool all_constant = true;
    for_each_view(op.arguments, [&](const View& view) {
      const size_t id = plan_op.inputs.emplace_back(node_of(view));
      const StorageState& storage = storages_[view.storage];
      plan_op.has_values &= has_values(id);
      plan_op.after.insert(plan_op.after.end(), storage.written_by.begin(),
                           storage.written_by.end());
      from_batch |= storage.from_batch;
      all_constant &= plan_.nodes[id].constant.defined();
    });
    find_sizes(op, plan_op);
    note_scalar(op, plan_op);
    from_batch |= !plan_op.sizes.empty();
    // The results of an op that does not depend on the batch are constants, whose values are known
    // if they were saved.
    const bool is_fixed = !from_batch && (!plan_op.has_values || effect == Effect::kAllocate ||
                                          (effect == Effect::kView && all_constant));
    const size_t id = plan_.ops.size();
    for_each_write(trace_, op, [&](const View& view) {
      if (!find_node(view) || index == defect_.op) return;
      StorageState& storage = storages_[view.storage];
      storage.lost_values |= !plan_op.has_values;
      if (!plan_op.has_values) return;
      storage.written_by.push_back(id);
      storage.from_batch |= from_batch;
      writers_.insert(id);
    });
    for_each_view(op.results, [&](const View& view) {
      const auto same = find_node(view);
      // An in-place op returns its argument.
      const bool is_argument = same && effect != Effect::kView;
      plan_op.results.push_back(is_argument ? *same
                                : is_fixed  ? node_of(view)
                                            : add_node({.view = view,
                                                        .made_by = id,
                                                        .has_values = plan_op.has_values,
                                                        .from_batch = from_batch}));
    });
    plan_.ops.push_back(std::move(plan_op));
  }

  void want_node(size_t id) {
    const Node& node = plan_.nodes[id];
    if (node.made_by) wanted_.insert(*node.made_by);
  }

  // Fills in Plan::order with the wanted plan ops and all that they depend on. Returns true if any
  // of them depends on the batch.
  bool order_ops() {
    bool takes_sizes = false;
    while (!wanted_.empty()) {
      const size_t id = wanted_.extract(std::prev(wanted_.end())).value();
      const PlanOp& plan_op = plan_.ops[id];
      plan_.order.push_back(id);
      for (const size_t input : plan_op.inputs) {
        want_node(input);
        plan_.reads_batch |= !plan_.nodes[input].field.empty();
      }
      for (const auto& size : plan_op.sizes) want_node(size.node);
      wanted_.insert(plan_op.after.begin(), plan_op.after.end());
      takes_sizes |= !plan_op.sizes.empty();
      plan_.writes_in_place |= writers_.contains(id);
      plan_.needs_all_rows |= counts_rows_.contains(id);
    }
    std::ranges::reverse(plan_.order);
    return plan_.reads_batch || takes_sizes;
  }

  bool plan_argument_error() {
    wanted_.insert(plan_.ops.size() - 1);
    const bool depends = order_ops();
    plan_.order.pop_back();
    plan_.writes_in_place = true;
    return depends;
  }

  bool plan_values() {
    const Op& op = trace_.ops[defect_.op];
    std::optional<size_t> checked;
    if (defect_.kind == BatchDefect::Kind::kBadValue) {
      const auto operand = ops::checked_operands(trace_, op).at(defect_.tensor);
      checked = find_node(operand.view);
      find_limit(op, operand);
    } else if (defect_.sign != BatchDefect::Sign::kNone && !plan_.ops.back().has_values) {
      plan_.sign = defect_.sign;
      checked = find_node(ops::divisor_or_labels(trace_, op));
    } else {
      checked = find_node(
          (defect_.in_output ? writes_of(trace_, op) : reads_of(trace_, op)).at(defect_.tensor));
    }
    if (!checked || !has_values(*checked)) return false;
    plan_.checked = *checked;
    const Node& node = plan_.nodes[*checked];
    plan_.reads_batch = !node.field.empty();
    want_node(*checked);
    const auto& written_by = storages_[node.view.storage].written_by;
    wanted_.insert(written_by.begin(), written_by.end());
    if (defect_.in_output && plan_.sign == BatchDefect::Sign::kNone) {
      if (!plan_.ops.back().has_values) return false;
      wanted_.insert(plan_.ops.size() - 1);
      plan_.writes_in_place = true;
    }
    return order_ops();
  }

  // Sets Plan::limit if the indexed tensor comes from the batch, and the limit equals a size of one
  // of the batch's fields.
  void find_limit(const Op& op, const ops::CheckedOperand& operand) {
    const Value* argument = find_argument(trace_, op, operand.check->bound.argument);
    const View* indexed = argument != nullptr ? argument->as<View>() : nullptr;
    if (operand.check->role != ops::Role::kIndex || indexed == nullptr ||
        !storages_[indexed->storage].from_batch) {
      return;
    }
    for (const auto& [id, row_dim] : fields_) {
      const Shape& sizes = plan_.nodes[id].view.sizes;
      for (int64_t dim = 0; dim < std::min(std::ssize(sizes), std::ssize(indexed->sizes)); ++dim) {
        if (plan_.limit || sizes[dim] != operand.limit || indexed->sizes[dim] != operand.limit)
          continue;
        plan_.limit = {.node = id, .first_dim = dim, .end_dim = dim + 1};
        plan_.needs_all_rows |= dim == row_dim;
      }
    }
  }

  const Capture& trace_;
  const BatchDefect& defect_;
  replayer::Memory saved_;
  Plan plan_;
  std::vector<StorageState> storages_;
  // Holds each field's node, with the dimension that counts its samples.
  std::vector<std::pair<size_t, int>> fields_;
  // Maps each recorded size to the tensor from which the size can be read.
  std::map<int64_t, TakenSize> sizes_;
  // Holds the number of rows of each field.
  std::set<int64_t> rows_;
  // These three sets hold indices into Plan::ops.
  std::set<size_t> counts_rows_;
  std::set<size_t> writers_;
  std::set<size_t> wanted_;
};

}  // namespace

at::Tensor meta_tensor(const View& view) {
  return at::empty_strided(view.sizes, view.strides,
                           at::device(at::kMeta).dtype(static_cast<c10::ScalarType>(view.dtype)));
}

std::optional<Plan> make_plan(const Capture& trace, const BatchDefect& defect) {
  if (defect.op >= trace.ops.size() || defect.kind >= BatchDefect::Kind::kStrayAccess)
    return std::nullopt;
  return Planner(trace, defect).run();
}

}  // namespace torchrepro::scanner
