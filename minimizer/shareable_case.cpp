#include "minimizer/shareable_case.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <regex>
#include <sstream>

#include "base/signals.h"
#include "base/text.h"
#include "formats/facts.h"
#include "formats/python_error_text.h"
#include "minimizer/public_errors.h"
#include "pytorch/ops/names.h"
#include "pytorch/ops/text_arguments.h"
#include "replayer/python_runner/local_folders.h"
#include "replayer/python_runner/signature.h"

namespace torchrepro::minimizer {
namespace {

Value public_value(const Operator& op, const std::string& parameter, Value value) {
  if (auto* text = value.as<std::string>()) *text = ops::public_text(op, parameter, *text);
  if (auto* opaque = value.as<Opaque>()) opaque->what = "an object";
  if (auto* list = value.as<Value::List>()) {
    for (Value& item : *list) item = public_value(op, parameter, std::move(item));
  }
  return value;
}

std::vector<Value> public_arguments(const Capture& capture, const Op& op) {
  const Operator& recorded = operator_of(capture, op);
  std::vector<Value> arguments;
  arguments.reserve(op.arguments.size());
  for (size_t i = 0; i < op.arguments.size(); ++i)
    arguments.push_back(public_value(recorded, recorded.parameters[i].name, op.arguments[i]));
  return arguments;
}

// Drops the ops that a script cannot call. A dropped op's snapshots move to the next op that is
// kept.
Capture with_exported_ops_only(Capture capture) {
  std::vector<size_t> kept;
  std::vector<Snapshot> pending;
  for (size_t index = 0; index < capture.ops.size(); ++index) {
    Op& op = capture.ops[index];
    std::ranges::move(op.snapshots, std::back_inserter(pending));
    if (!python_runner::may_be_exported(operator_of(capture, op))) continue;
    op.snapshots = std::exchange(pending, {});
    kept.push_back(index);
  }
  return keep_ops(capture, kept);
}

// Returns true if the message quotes a private text argument, and so will change when that argument
// is replaced.
bool quotes_text_argument(const Capture& capture, const Op& op, const std::string& message) {
  const Operator& recorded = operator_of(capture, op);
  const auto replaced = public_arguments(capture, op);
  for (size_t i = 0; i < op.arguments.size(); ++i) {
    const auto* text = op.arguments[i].as<std::string>();
    if (text != nullptr && op.arguments[i] != replaced[i] &&
        (ops::is_equation(recorded, recorded.parameters[i].name) ||
         message.find(first_line(*text)) != std::string::npos)) {
      return true;
    }
  }
  return false;
}

// Returns the standard part of a version. The rest is dropped, because a private build may have its
// owner's name after the "+".
std::string public_version(const std::string& version) {
  constexpr size_t kLongestVersion = 100;
  static const std::regex usual(R"(^(\w+==)?\d+(\.\d+)*((a|b|rc)\d+)?(\.(post|dev)\d+)*)"
                                R"((\+(cpu|xpu|cu\d+|rocm[\d.]+|git[0-9a-f]+)\b)?)");
  const auto start = version.substr(0, kLongestVersion);
  std::smatch found;
  return std::regex_search(start, found, usual) ? found.str() : "";
}

std::string public_versions(const std::string& versions) {
  std::vector<std::string> kept;
  std::istringstream words(versions);
  for (std::string word; words >> word;) {
    if (auto version = public_version(word); !version.empty()) kept.push_back(std::move(version));
  }
  return fmt::format("{}", fmt::join(kept, " "));
}

// Returns the part of the job's `error` that may be shared. `message` is the shrunk case's error,
// whose numbers differ from the job's if tensors were trimmed.
std::string public_error_text(const Capture& shrunk, const std::string& error,
                              const std::string& message) {
  if (find_op_error(error, message)) return message;
  for (const Op& op : shrunk.ops) {
    auto op_error = python_runner::without_local_folders(first_line(op.error));
    if (same_but_for_numbers(op_error, message) && find_op_error(error, op.error)) return op_error;
  }
  return public_library_error(error);
}

// Returns what may be shared about how the job ended, or "".
std::string public_ending(const Capture& shrunk, const std::string& message) {
  const auto reported = fact(shrunk, facts::kReported);
  if (shrunk.end.signal != 0) return signal_name(shrunk.end.signal);
  const auto type = public_exception_type(first_line(reported));
  auto text = public_error_text(shrunk, reported, message);
  if (type.empty()) return text;
  return text.empty() ? type : type + ": " + text;
}

Facts public_facts(const Capture& shrunk, const std::string& message) {
  constexpr std::string_view kMachineFacts[] = {
      facts::kPlatform,   facts::kCpuCapability, facts::kThreads,     facts::kGpu,
      facts::kCudaDriver, facts::kGpuCapability, facts::kCudnnLoaded, facts::kCudaRuntime,
      facts::kDebugBuild, facts::kSystem,        facts::kLibc,        facts::kProcessor};
  constexpr std::string_view kVersions[] = {facts::kTorch, facts::kPython, facts::kCuda,
                                            facts::kHip, facts::kPackages};
  Facts kept;
  const auto keep = [&](std::string_view key, const std::string& value) {
    if (!value.empty()) kept.emplace(key, value);
  };
  for (const auto key : kMachineFacts) keep(key, fact(shrunk, key));
  for (const auto key : kVersions) keep(key, public_versions(fact(shrunk, key)));
  keep(facts::kReported, public_ending(shrunk, message));
  keep(facts::kDeviceError, public_library_error(fact(shrunk, facts::kDeviceError)));
  return kept;
}

Op public_op(const Capture& shrunk, const Op& op, const std::string& message) {
  Op shared;
  shared.operator_id = op.operator_id;
  shared.arguments = public_arguments(shrunk, op);
  for (const Value& result : op.results)
    shared.results.push_back(public_value(operator_of(shrunk, op), "", result));
  shared.ending = op.ending;
  shared.error = public_error_text(shrunk, op.error, message);
  shared.error_kind = op.error_kind;
  shared.phase = op.phase;
  shared.step = op.step;
  shared.settings = op.settings;
  shared.default_dtype = op.default_dtype;
  shared.random_state = op.random_state;
  shared.random = op.random;
  shared.snapshots = op.snapshots;
  shared.watch = op.watch;
  shared.on_other_thread = op.on_other_thread;
  shared.graph_run = op.graph_run;
  return shared;
}

}  // namespace

bool remove_private_arguments(Reducer& reducer) {
  const Capture& best = reducer.best();
  const Failed& before = reducer.failure();
  const auto is_shareable = [&](const Op& op) {
    return python_runner::may_be_exported(operator_of(best, op)) &&
           ops::has_only_public_texts(best, op);
  };
  if (std::ranges::all_of(best.ops, is_shareable)) return true;
  Capture candidate = with_exported_ops_only(best);
  for (Op& op : candidate.ops) op.arguments = public_arguments(candidate, op);
  const bool message_may_change =
      before.op && quotes_text_argument(best, best.ops[*before.op], before.message);
  return !candidate.ops.empty() && reducer.replace_best(std::move(candidate), message_may_change);
}

std::string shareable_message(const Capture& shrunk, const Failed& failure) {
  const Operator* op = failure.op ? &operator_of(shrunk, shrunk.ops[*failure.op]) : nullptr;
  const bool is_our_text = failure.may_crash || failure.non_finite;
  if (op == nullptr || ops::is_aten(op->name) || is_our_text)
    return python_runner::without_local_folders(failure.message);
  auto known = public_library_error(failure.message);
  return known.empty() ? op->name + " raises an error" : known;
}

Capture shareable_case(const Capture& shrunk, const std::string& message) {
  Capture shared;
  shared.facts = public_facts(shrunk, message);
  shared.operators = shrunk.operators;
  shared.end = shrunk.end;
  for (const Storage& storage : shrunk.storages)
    shared.storages.push_back({storage.device, storage.alignment, storage.weight});
  for (const GraphRun& run : shrunk.graph_runs)
    shared.graph_runs.push_back(
        {.kind = run.kind, .returned = run.returned, .dynamic = run.dynamic});
  for (const Op& op : shrunk.ops) shared.ops.push_back(public_op(shrunk, op, message));
  return shared;
}

}  // namespace torchrepro::minimizer
