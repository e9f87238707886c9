#include "recorder/interception/kernel_launches.h"

#include <algorithm>
#include <cmath>

#include "formats/kernel_launch.h"
#include "recorder/interception/op_context.h"

namespace torchrepro::recorder {
namespace {

// A larger tensor of integers is more likely a quantized weight than labels or ids.
constexpr size_t kMostIndexBytes = 1 << 20;

// The parameter `indices` repeats the inputs that an op of the graph may check, so that they are
// saved as checked operands.
const HookedOp launch_op = describe_own(kKernelLaunchId,
                                        {std::string(kKernelLaunchOperator),
                                         "",
                                         Effect::kExternal,
                                         {{"indices"},
                                          {"inputs"},
                                          {"name"},
                                          {"graph"},
                                          {"kind"},
                                          {"call", Access::kShapeOnly},
                                          {"storage_bytes"},
                                          {"grid"}}},
                                        /*is_saved=*/0);

template <typename Values>
c10::impl::GenericList list_of(const Values& values) {
  c10::impl::GenericList list(c10::AnyType::get());
  list.reserve(values.size());
  for (const auto& value : values) list.emplace_back(value);
  return list;
}

const c10::StorageImpl* storage_of(const c10::IValue& value) {
  return value.isTensor() && is_strided(*value.unsafeToTensorImpl())
             ? value.unsafeToTensorImpl()->unsafe_storage().unsafeGetStorageImpl()
             : nullptr;
}

bool may_hold_indices(const c10::IValue& value, const std::vector<at::Tensor>& written) {
  if (storage_of(value) == nullptr) return false;
  const at::Tensor& tensor = value.toTensor();
  const auto is_it = [&](const at::Tensor& other) { return other.is_same(tensor); };
  // A scalar that is written to is a counter, such as `num_batches_tracked`.
  return (tensor.scalar_type() == c10::kLong || tensor.scalar_type() == c10::kInt) &&
         tensor.nbytes() <= kMostIndexBytes &&
         (tensor.dim() > 0 || std::ranges::none_of(written, is_it));
}

}  // namespace

CompiledGraph::CompiledGraph(Description description)
    : description_(std::move(description)),
      op_count_(std::ranges::count(description_.text, '\n')) {}

uint32_t CompiledGraph::id_in(Recording& recording) {
  if (std::exchange(defined_in_, &recording) == &recording) return id_;
  RecordBuffer body;
  body.start(journal::Graph{journal::Graph::Kind::kCompiled,
                            static_cast<uint32_t>(description_.written.size())});
  for (const int64_t index : description_.written) body.put(index);
  body.put(description_.text, description_.call_sites);
  for (const auto& name : description_.constants) body.put(name);
  return id_ = recording.define_graph(body.bytes());
}

TritonSource::TritonSource(TritonKernel kernel) : kernel_(std::move(kernel)) {}

uint32_t TritonSource::id_in(Recording& recording) {
  if (std::exchange(defined_in_, &recording) == &recording) return id_;
  RecordBuffer body;
  body.start(journal::Graph{journal::Graph::Kind::kTriton, 0}, kernel_.name, kernel_.source,
             static_cast<uint32_t>(kernel_.parts.size()));
  for (const auto& [source_line, file, line] : kernel_.parts) body.put(source_line, file, line);
  for (const auto& [name, access] : kernel_.parameters) body.put(name, access);
  return id_ = recording.define_graph(body.bytes());
}

CudaGraph::CudaGraph() : ops_(std::make_shared<CudaGraphOps>()) {
  // Compiled code captures its own CUDA graphs, whose launches lie inside the compiled code's
  // entry.
  if (thread_state().paused > 0) return;
  with_recording([&](Recording& recording) {
    recording_ = &recording;
    recording.begin_cuda_graph(ops_);
  });
}

CudaGraph::~CudaGraph() {
  if (capturing_ && recording_ != nullptr && recording_ == active_recording)
    recording_->end_cuda_graph(*ops_);
}

std::vector<std::pair<size_t, at::Tensor>> CudaGraph::end_capture() {
  std::vector<std::pair<size_t, at::Tensor>> borrowed;
  with_recording([&](Recording& recording) {
    if (&recording != recording_ || !std::exchange(capturing_, false)) return;
    recording.end_cuda_graph(*ops_);
    const Bytes body = ops_->finish();
    if (ops_->is_complete()) id_ = recording.define_graph(body);
    borrowed = ops_->borrowed_tensors();
  });
  return borrowed;
}

void CudaGraph::note_freed(size_t number) {
  with_recording([&](Recording& recording) {
    if (&recording == recording_) recording.note_freed_in_graph(*ops_, number);
  });
}

struct OpenLaunch::Entry {
  LaunchKind kind;
  std::string name;
  c10::ArrayRef<c10::IValue> inputs;
  uint32_t graph = 0;
  int64_t ops = 0;
  bool saves_indices = false;
  c10::ArrayRef<c10::IValue> call;  // This member and the next two are those of a TritonCall.
  Shape storage_bytes;
  Shape grid;
};

void OpenLaunch::begin(const Entry& entry) {
  open_ = std::make_unique<OpenOp>();
  const bool wanted = thread_state().paused == 0 && !thread_state().inside_op;
  ++thread_state().paused;
  if (!wanted) return;
  with_recording([&](Recording& recording) {
    std::vector<c10::IValue> indices;
    for (const auto& input : entry.inputs) {
      if (entry.saves_indices && may_hold_indices(input, written_)) indices.push_back(input);
    }
    OpContext context = context_of(thread_state());
    context.ops_inside = entry.ops;
    if (optimizer_ != 0) recording.begin_optimizer(optimizer_, NAN);
    recording.begin_op(
        launch_op,
        borrow_all({list_of(indices), list_of(entry.inputs), entry.name, int64_t{entry.graph},
                    static_cast<int64_t>(entry.kind), list_of(entry.call),
                    list_of(entry.storage_bytes), list_of(entry.grid)}),
        context, *open_);
  });
}

// A freshly allocated output is no input: what its memory held before the launch affects nothing.
void OpenLaunch::drop_blank_outputs(std::vector<c10::IValue>& inputs) {
  with_recording([&](Recording& recording) {
    std::erase_if(inputs, [&](const c10::IValue& input) {
      const auto is_it = [&](const at::Tensor& other) { return other.is_same(input.toTensor()); };
      return std::ranges::any_of(written_, is_it) && recording.is_blank(input.toTensor());
    });
  });
}

OpenLaunch::OpenLaunch(const std::string& name, std::vector<c10::IValue> inputs,
                       std::vector<at::Tensor> written)
    : written_(std::move(written)) {
  drop_blank_outputs(inputs);
  begin({LaunchKind::kInductorGraph, name, inputs});
}

OpenLaunch::OpenLaunch(TritonSource& source, const std::vector<c10::IValue>& arguments,
                       const Shape& grid, bool is_repeatable) {
  const TritonKernel& kernel = source.kernel();
  Entry entry{.kind = LaunchKind::kTritonKernel,
              .name = "the Triton kernel " + kernel.name,
              .call = arguments,
              .grid = grid};
  std::vector<c10::IValue> inputs;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].isTensor()) continue;
    inputs.push_back(arguments[i]);
    if (i >= kernel.parameters.size() || writes(kernel.parameters[i].access))
      written_.push_back(arguments[i].toTensor());
    if (const auto* storage = storage_of(arguments[i]))
      entry.storage_bytes.push_back(static_cast<int64_t>(storage->nbytes()));
  }
  drop_blank_outputs(inputs);
  entry.inputs = inputs;
  if (is_repeatable)
    with_recording([&](Recording& recording) { entry.graph = source.id_in(recording); });
  begin(entry);
  // Triton's interpreter copies every argument back onto itself, and those copies are no writes.
  ignores_ops_inside_ = !std::exchange(thread_state().inside_op, true);
}

OpenLaunch::OpenLaunch(CompiledGraph& graph, const std::vector<c10::IValue>& inputs) {
  const auto& description = graph.description();
  for (const int64_t index : description.written) {
    const bool is_tensor = index < std::ssize(inputs) && inputs[index].isTensor();
    written_.push_back(is_tensor ? inputs[index].toTensor() : at::Tensor());
  }
  // Only a backward graph reuses the memory of its inputs for its results.
  if (!description.backward) {
    for (const auto& input : inputs) input_storages_.push_back(storage_of(input));
    std::ranges::sort(input_storages_);
  }
  uint32_t id = 0;
  with_recording([&](Recording& recording) { id = graph.id_in(recording); });
  begin({LaunchKind::kInductorGraph,
         id != 0 ? "torch.compile's code"
                 : "torch.compile's code (the journal has no room for its graph)",
         inputs, id, graph.op_count(), !description.backward});
}

OpenLaunch::OpenLaunch(const CudaGraph* graph) {
  if (graph == nullptr || graph->capturing_ || !graph->ops_->is_complete()) {
    // Inside compiled code, the outer launch's entry says what is written.
    writes_anywhere_ = thread_state().paused == 0;
    begin({LaunchKind::kCudaGraph, "a CUDA graph (its capture was not recorded)"});
    return;
  }
  auto tensors = graph->ops_->tensors();
  written_ = std::move(tensors.written);
  if (graph->ops_->ends_step()) optimizer_ = reinterpret_cast<uintptr_t>(graph);
  const std::vector<c10::IValue> inputs(tensors.inputs.begin(), tensors.inputs.end());
  const uint32_t id = graph->recording_ == active_recording ? graph->id_ : 0;
  begin({LaunchKind::kCudaGraph,
         id != 0 ? "a CUDA graph" : "a CUDA graph (its ops are not in this journal)", inputs, id,
         graph->ops_->op_count(), true});
  if (open_->serial != 0 && graph->recording_ == active_recording)
    with_recording(
        [&](Recording& recording) { recording.check_graph_memory(*graph->ops_, *open_); });
}

OpenLaunch::~OpenLaunch() = default;

void OpenLaunch::leave() const {
  --thread_state().paused;
  if (ignores_ops_inside_) thread_state().inside_op = false;
}

void OpenLaunch::forget_written(Recording& recording) {
  recording.forget_contents(written_, /*batches_too=*/true);
  if (writes_anywhere_) recording.forget_devices();
}

void OpenLaunch::end(const std::vector<c10::IValue>& outputs) {
  leave();
  with_recording([&](Recording& recording) {
    std::vector<at::Tensor> made;
    for (const auto& output : outputs) {
      const auto* storage = storage_of(output);
      if (storage != nullptr && !std::ranges::binary_search(input_storages_, storage))
        made.push_back(output.toTensor());
    }
    recording.forget_contents(made, /*batches_too=*/false);
    forget_written(recording);
    auto results = list_of(outputs);
    for (const auto& tensor : written_) results.emplace_back(tensor);
    if (open_->serial != 0) recording.end_op(launch_op, *open_, borrow(c10::IValue(results)));
    if (optimizer_ != 0) recording.end_optimizer(optimizer_, /*inside_backward=*/false);
  });
  written_.clear();
}

void OpenLaunch::fail(const std::string& message) {
  leave();
  ++thread_state().errors;
  with_recording([&](Recording& recording) {
    forget_written(recording);
    if (open_->serial != 0) recording.raise_op(launch_op, *open_, {}, message);
  });
  written_.clear();
}

}  // namespace torchrepro::recorder
