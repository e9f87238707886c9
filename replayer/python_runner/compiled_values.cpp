#include "replayer/python_runner/compiled_values.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "replayer/analysis/verify/coverage.h"
#include "replayer/analysis/verify/op_walk.h"
#include "replayer/analysis/verify/reference.h"
#include "replayer/analysis/verify/serialization.h"
#include "replayer/engine/certainty_estimate.h"
#include "replayer/engine/enter_mode.h"
#include "replayer/python_runner/compile_trial.h"
#include "replayer/python_runner/cut.h"
#include "replayer/python_runner/python_process.h"
#include "replayer/python_runner/python_script.h"

namespace torchrepro::python_runner {
namespace {

using analysis::Output;
using Reason = Inconclusive::Reason;

Verification cannot_tell(std::string why) {
  return {.inconclusive = Inconclusive{Reason::kError, {}, std::move(why)}};
}

// Runs the ops one by one on the CPU, and returns their outputs. Unless `all_results` is set, it
// leaves out the outputs that a later op reads. Throws if an op does not run.
std::vector<Output> eager_outputs(const Capture& ops, bool all_results) {
  std::map<uint32_t, size_t> last_reader;
  for (size_t index = 0; index < ops.ops.size(); ++index)
    for_each_read(ops, ops.ops[index],
                  [&](const View& view) { last_reader[view.storage] = index; });
  auto outputs = analysis::run_case(ops).value();
  std::erase_if(outputs, [&](const Output& output) {
    const auto is_read = [&](const View& view) { return last_reader[view.storage] > output.id.op; };
    return !all_results && std::ranges::any_of(writes_of(ops, ops.ops[output.id.op]), is_read);
  });
  return outputs;
}

// Reads tensors with the shapes and dtypes of `outputs` from the front of `written`, and advances
// `written`. Returns nullopt if the bytes run out.
std::optional<std::vector<Output>> read_tensors_like(const std::vector<Output>& outputs,
                                                     std::span<const std::byte>& written) {
  std::vector<Output> taken;
  for (const auto& [id, values] : outputs) {
    const auto wide = values.is_complex() ? c10::kComplexDouble : c10::kDouble;
    const size_t size = values.numel() * c10::elementSize(wide);
    if (written.size() < size) return std::nullopt;
    const Blob bytes(Bytes(written.begin(), written.begin() + static_cast<ptrdiff_t>(size)));
    const auto tensor =
        replayer::host_tensor(bytes, static_cast<DType>(wide), values.sizes().vec());
    taken.push_back({id, tensor.to(values.scalar_type())});
    written = written.subspan(size);
  }
  return taken;
}

// Compares the compiled results in `written` with the float64 reference. The error of the script's
// eager run widens the tolerance. This runs kernels, so call it in a child process.
Verification compare_in_this_process(const Capture& ops, bool all_results, bool on_gpu,
                                     const std::string& written) {
  const auto wanted = eager_outputs(ops, all_results);
  auto rest = std::as_bytes(std::span(written));
  auto eager = read_tensors_like(wanted, rest);
  const auto compiled = read_tensors_like(wanted, rest);
  if (!eager || !compiled || !rest.empty())
    return cannot_tell("the compiled ops give other shapes");
  analysis::Reference reference(ops, on_gpu);
  reference.allow_as_much_as(std::move(*eager));
  const Comparison comparison = reference.compare(*compiled);
  const int64_t count = std::ranges::count_if(
      ops.ops, [&](const Op& op) { return analysis::computes_values(ops, op); });
  Verification found;
  if (const auto* difference = std::get_if<Difference>(&comparison)) {
    found.checked = count;
    if (difference->count > 0) {
      found.wrong = *difference;
    } else {
      found.note_near_miss(*difference);
    }
  } else {
    found.skip_counts.at(static_cast<size_t>(std::get<SkipReason>(comparison))) = count;
  }
  return found;
}

// Runs trials on subsets of the job's ops. The findings refer to ops by their indices in the job's
// capture.
class Trials {
 public:
  Trials(const Capture& capture, const ReplayOptions& options, const std::string& python)
      : capture_(capture), options_(options), python_(python) {}

  [[nodiscard]] Verification run(const Subset& ops, bool all_results = false) const {
    const auto cut = cut_out(capture_, ops, options_, Depth::kKnown);
    if (!cut) return cannot_tell("the compiled ops could not be cut out of the step");
    Verification found = compare_compiled(*cut, options_, python_, all_results);
    if (found.wrong) {
      found.wrong->output.op = ops[found.wrong->output.op];
      found.compiled_ops = ops;
    }
    for (Difference& miss : found.near_misses) miss.output.op = ops[miss.output.op];
    return found;
  }

  // Reduces a graph that gives a wrong value to the fewest ops that still do.
  [[nodiscard]] Verification narrow(Verification found) const {
    const Subset graph_ops = found.compiled_ops;
    // Usually a single op is compiled wrongly, and it is the first op whose result is wrong.
    if (const auto first =
            graph_ops.size() > 1 ? run(graph_ops, /*all_results=*/true).wrong : std::nullopt) {
      if (Verification alone = run({first->output.op}); alone.wrong) return alone;
    }
    reduce_subset(graph_ops.size(), [&](const Subset& kept) {
      Subset ops;
      for (const size_t index : kept) ops.push_back(graph_ops[index]);
      Verification tried = ops.empty() ? Verification() : run(ops);
      if (!tried.wrong) return false;
      found = std::move(tried);
      return true;
    });
    return found;
  }

 private:
  const Capture& capture_;
  const ReplayOptions& options_;
  const std::string& python_;
};

}  // namespace

Verification compare_compiled(const Capture& ops, const ReplayOptions& options,
                              const std::string& python, bool all_results) {
  const auto outputs = sandbox::result_of_child<std::vector<OutputId>>(options.timeout, [&] {
    replayer::enter_mode(ops, options);
    std::vector<OutputId> ids;
    for (const Output& output : eager_outputs(ops, all_results)) ids.push_back(output.id);
    return ids;
  });
  if (!outputs || outputs->empty()) return cannot_tell("the ops do not run on the CPU");

  const ScriptCase compiled{.capture = ops, .device_type = device_type_of(ops), .compiled = true};
  const Descriptor inputs = memory_file("tensors", OnExec::kInherit);
  const Descriptor results = memory_file("tensors", OnExec::kInherit);
  const auto script = script_that_saves(compiled, *outputs, inputs.get(), results.get());
  const auto printed =
      PythonProcess(python, script, compiled, options.memory).wait(options.timeout);
  if (!printed) return cannot_tell("the compiler was stopped before it ended");
  if (!printed->empty())
    return cannot_tell("the compiled ops do not run here: " + last_line(*printed));

  auto found = sandbox::result_of_child<Verification>(options.timeout, [&] {
                 replayer::enter_mode(ops, options);
                 ::lseek(results.get(), 0, SEEK_SET);
                 return compare_in_this_process(ops, all_results, compiled.device_type != "cpu",
                                                read_whole(results.get()));
               }).value_or(cannot_tell("the comparison did not finish"));
  require_ops_of(ops, found);
  found.device_type = compiled.device_type;
  return found;
}

Verification verify_compiled(const Capture& capture, const ReplayOptions& asked,
                             const std::string& python) {
  ReplayOptions options = asked.in_mode(Mode::kCpu);
  options.progress = nullptr;  // The progress counts graphs, not the replays for each graph.
  const auto certainties = estimate_certainty(capture, options);
  Verification all{.compiled = true};
  std::map<uint32_t, Subset> graphs;
  for (size_t index = 0; index < capture.ops.size(); ++index) {
    const Op& op = capture.ops[index];
    if (!is_in_inductor_graph(capture, op)) continue;
    const bool computes = analysis::computes_values(capture, op);
    if (may_be_compiled(capture, op) && is_known(certainties[index])) {
      graphs[op.graph_run].push_back(index);
    } else if (computes) {
      const SkipReason why = op.random                       ? SkipReason::kRandom
                             : !may_be_compiled(capture, op) ? SkipReason::kNotRun
                                                             : SkipReason::kInputsUnknown;
      ++all.skip_counts.at(static_cast<size_t>(why));
    }
  }
  const Trials trials(capture, options, python);
  std::optional<Inconclusive> last_inconclusive;
  for (const auto& [run, ops] : graphs) {
    const int64_t count = std::ranges::count_if(
        ops, [&](size_t op) { return analysis::computes_values(capture, capture.ops[op]); });
    if (count == 0) continue;
    if (asked.progress != nullptr)
      asked.progress->reached(ops.front(), capture.ops.size(), asked.mode);
    Verification found = trials.run(ops);
    if (found.inconclusive) {
      last_inconclusive = found.inconclusive;
      found.skip_counts.at(static_cast<size_t>(SkipReason::kNotRun)) = count;
    } else {
      all.device_type = found.device_type;
    }
    all.checked += found.checked;
    std::ranges::transform(all.skip_counts, found.skip_counts, all.skip_counts.begin(),
                           std::plus<>());
    for (const Difference& miss : found.near_misses) all.note_near_miss(miss);
    if (!found.wrong) continue;
    found = trials.narrow(std::move(found));
    all.wrong = found.wrong;
    all.compiled_ops = found.compiled_ops;
    return all;
  }
  all.inconclusive = std::move(last_inconclusive);
  all.gap = analysis::find_coverage_gap(capture, all);
  return all;
}

}  // namespace torchrepro::python_runner
