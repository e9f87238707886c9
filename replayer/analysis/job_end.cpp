#include "replayer/analysis/job_end.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "formats/facts.h"
#include "formats/kernel_launch.h"
#include "formats/process_end.h"
#include "pytorch/ops/names.h"
#include "replayer/analysis/faults/locate.h"

namespace torchrepro {
namespace {

template <typename Wanted>
std::optional<size_t> find_last(const Capture& capture, size_t end, const Wanted& wanted) {
  while (end-- > 0) {
    if (wanted(capture.ops[end])) return end;
  }
  return std::nullopt;
}

std::optional<size_t> find_fatal_op(const Capture& capture) {
  const auto& ops = capture.ops;
  auto found = std::ranges::find(ops, Ending::kRaised, &Op::ending);
  if (found == ops.end()) {
    found = std::ranges::find_if(
        ops, [](const Op& op) { return op.ending == Ending::kUnfinished && !op.on_other_thread; });
  }
  return found == ops.end() ? std::nullopt : std::optional<size_t>(found - ops.begin());
}

// Returns the op's tensor arguments if they are on more than one device. Host scalars are left out,
// since they may be mixed with tensors of any device.
std::vector<PlacedTensor> find_misplaced(const Capture& capture, size_t index) {
  const Op& op = capture.ops[index];
  std::vector<PlacedTensor> tensors;
  for (size_t i = 0; i < op.arguments.size(); ++i) {
    for_each_view(op.arguments[i], [&](const View& view) {
      const Storage& storage = capture.storages[view.storage];
      if (storage.device.is_cpu() && view.sizes.empty()) return;
      const auto writes_it = [&](const Op& earlier) {
        return std::ranges::count(writes_of(capture, earlier), view.storage, &View::storage) > 0;
      };
      tensors.push_back({operator_of(capture, op).parameters[i].name, storage.device,
                         storage.weight, find_last(capture, index, writes_it)});
    });
  }
  const auto is_elsewhere = [&](const PlacedTensor& one) {
    return one.device != tensors[0].device;
  };
  return std::ranges::any_of(tensors, is_elsewhere) ? tensors : std::vector<PlacedTensor>();
}

// Lists weights last, since a weight is seldom the tensor with the wrong shape or dtype.
std::vector<RejectedTensor> find_rejected_tensors(const Capture& capture, const Op& op) {
  std::vector<RejectedTensor> tensors;
  for (size_t i = 0; i < op.arguments.size(); ++i) {
    const auto& parameter = operator_of(capture, op).parameters[i].name;
    const auto* list = op.arguments[i].as<Value::List>();
    for (size_t item = 0; item < (list != nullptr ? list->size() : 1); ++item) {
      const auto* view = (list != nullptr ? (*list)[item] : op.arguments[i]).as<View>();
      if (view == nullptr || source_of(capture, capture.storages[view->storage].made_at) == nullptr)
        continue;
      auto same = std::ranges::find_if(tensors, [&](const RejectedTensor& other) {
        return other.view.storage == view->storage && other.view.sizes == view->sizes;
      });
      if (same == tensors.end()) same = tensors.insert(same, {{}, *view});
      same->parameters.push_back(list != nullptr ? fmt::format("{}[{}]", parameter, item)
                                                 : parameter);
    }
  }
  std::ranges::stable_partition(tensors, [&](const RejectedTensor& tensor) {
    return !capture.storages[tensor.view.storage].weight;
  });
  return tensors;
}

Device exhausted_device(const Capture& capture, std::optional<size_t> fatal_op) {
  if (fatal_op) return device_of(capture, capture.ops[*fatal_op]);
  if (capture.end.error == ErrorKind::kHostOutOfMemory) return {};
  // Capture::live is sorted with the largest entry first.
  const auto found = std::ranges::find_if_not(capture.live, &Device::is_cpu, &LiveTensors::device);
  return found != capture.live.end() ? found->device : Device();
}

MemoryExhaustion find_memory_holders(const Capture& capture, std::optional<size_t> fatal_op) {
  MemoryExhaustion found{exhausted_device(capture, fatal_op)};
  for (const auto& [device, bytes, count, operator_id, frame] : capture.live) {
    if (!found.is_on(device)) continue;
    const MemoryHolder one{bytes, count, operator_id, source_of(capture, frame),
                           module_of(capture, Op{.frame = frame})};
    const auto same_line = [&](const MemoryHolder& other) {
      // Under a framework's trainer, only the modules tell the makers apart.
      if (other.operator_id != one.operator_id ||
          without_numbers(other.module) != without_numbers(one.module))
        return false;
      if (other.source == nullptr || one.source == nullptr) return other.source == one.source;
      return other.source->line == one.source->line && other.source->file == one.source->file;
    };
    if (const auto same = std::ranges::find_if(found.holders, same_line);
        same != found.holders.end()) {
      same->bytes += bytes;
      same->count += count;
      if (same->module != one.module) same->module = without_numbers(one.module);
    } else {
      found.holders.push_back(one);
    }
  }
  std::ranges::stable_sort(found.holders, std::greater<>(), &MemoryHolder::bytes);
  return found;
}

}  // namespace

JobEnd examine_job_end(const Capture& capture) {
  JobEnd end{find_fatal_op(capture), find_last(capture, capture.ops.size(),
                                               [](const Op& op) { return !op.on_other_thread; })};
  const ErrorKind error = capture.end.error;
  const bool wrong_device =
      error == ErrorKind::kMisplacedTensor || error == ErrorKind::kNeedsHostTensor;
  if (end.fatal_op) {
    const Op& op = capture.ops[*end.fatal_op];
    end.error_is_late = op.error_kind == ErrorKind::kDeviceFault && !capture.end.devices_healthy;
    // A custom op may raise for any reason, so its error is not taken for an argument error.
    end.is_argument_error = raised_by_itself(op) &&
                            operator_of(capture, op).effect != Effect::kExternal &&
                            (error == ErrorKind::kOther || wrong_device);
    if (error == ErrorKind::kMisplacedTensor)
      end.misplaced = find_misplaced(capture, *end.fatal_op);
    if (end.is_argument_error && !wrong_device) end.rejected = find_rejected_tensors(capture, op);
  } else {
    end.is_argument_error = wrong_device;
    const auto traceback = fact(capture, facts::kTraceback);
    end.caught_op = find_last(capture, capture.ops.size(), [&](const Op& op) {
      return op.ending == Ending::kCaught && !op.on_other_thread && !op.error.empty() &&
             traceback.find(first_line(op.error)) != std::string::npos;
    });
  }
  end.is_argument_error &= capture.end.kind != ProcessEnd::Kind::kDeviceFault;

  bool full = capture.end.kind == ProcessEnd::Kind::kOutOfMemory;
  for (auto& finding : examine(capture.facts)) {
    if (!finding.is_problem || end.set_up_problem) continue;
    full |= finding.rule == kOutOfMemoryRule;
    end.set_up_problem = std::move(finding);
  }
  if (full) end.out_of_memory = find_memory_holders(capture, end.fatal_op);
  end.errors_are_prompt = capture.end.devices_healthy || uses_only_cpu(capture);
  const auto is_launch = [](const Operator& op) { return is_opaque_launch(op); };
  // An exception in compiled code is recorded on the launch's trace entry, so is_non_op_error
  // excludes it. A device fault in compiled code is ruled out only by a health check of the
  // devices.
  end.is_non_op_error =
      is_non_op_error(capture) && !end.caught_op && !end.set_up_problem &&
      (end.errors_are_prompt || std::ranges::none_of(capture.operators, is_launch));
  return end;
}

std::vector<uint32_t> suspect_compiled_runs(const Capture& capture) {
  const bool is_late = capture.end.kind == ProcessEnd::Kind::kDeviceFault;
  std::set<uint32_t> runs;
  for (size_t index = 0; index < capture.ops.size(); ++index) {
    const Op& op = capture.ops[index];
    if (!is_in_inductor_graph(capture, op) || op.on_other_thread) continue;
    if (!may_have_been_running(capture, index)) continue;
    if (is_late ? !device_of(capture, op).is_cpu() : !graph_run_of(capture, op)->returned)
      runs.insert(op.graph_run);
  }
  return {runs.begin(), runs.end()};
}

}  // namespace torchrepro
