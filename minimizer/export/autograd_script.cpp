#include "minimizer/export/autograd_script.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "pytorch/ops/names.h"
#include "pytorch/ops/text_arguments.h"
#include "replayer/python_runner/python_language.h"

namespace torchrepro::minimizer {
namespace {

constexpr double kSecondsForAutogradScript = 300;
constexpr const char* kScriptStart = "import torch\n\n";
constexpr const char* kOneWeight = "weight = torch.ones(2, requires_grad=True)\n";

// A capture is untrusted, so a name reaches the script only if it is a plain name of an ATen op.
bool is_plain_aten_name(std::string_view name) {
  return ops::is_aten(name) && is_identifier(ops::short_name(name));
}

std::string comment_on(const std::optional<Place>& place) {
  return place && is_plain_aten_name(place->op)
             ? fmt::format("  # In the job: {}", ops::short_name(place->op))
             : "";
}

std::string lines_that_change(const std::string& tensor, const ChangedInPlace& change) {
  return fmt::format("{}{}.add_(1){}\n",
                     change.is_changed_by_optimizer
                         ? "with torch.no_grad():  # As in an optimizer's step.\n    "
                         : "",
                     tensor, comment_on(change.changed_by));
}

// Calls the job's own op, with each size cut down to 2. Returns nothing if the op cannot be written
// so.
std::optional<std::string> script_with_own_op(const Capture& capture,
                                              const ChangedInPlace& change) {
  if (std::max(change.needed_by_op.value_or(SIZE_MAX), change.changed_by_op.value_or(SIZE_MAX)) >=
      capture.ops.size())
    return std::nullopt;
  const Op& op = capture.ops[*change.needed_by_op];
  const Operator& called = operator_of(capture, op);
  const auto changed = writes_of(capture, capture.ops[*change.changed_by_op]);
  const auto is_changed = [&](const View& view) {
    return std::ranges::count(changed, view.storage, &View::storage) > 0;
  };
  const View* result = op.results.size() == 1 ? op.results[0].as<View>() : nullptr;
  if (!is_plain_aten_name(called.name) || called.effect != Effect::kCompute || result == nullptr ||
      !ops::has_only_public_texts(capture, op)) {
    return std::nullopt;
  }
  const auto python =
      python_runner::python_language(python_runner::Spelling::kExact, /*default_is_float32=*/true);
  std::string lines = kScriptStart;
  std::string changed_tensor = is_changed(*result) ? "result" : "";
  std::vector<std::string> arguments;
  for (const Value& argument : op.arguments) {
    const View* view = argument.as<View>();
    if (view == nullptr) {
      if (argument.as<Value::List>() != nullptr || argument.as<Sparse>() != nullptr ||
          argument.as<Opaque>() != nullptr)
        return std::nullopt;
      arguments.push_back(python->constant(argument, {}, ""));
      continue;
    }
    const auto& name = arguments.emplace_back(fmt::format("input{}", arguments.size()));
    Shape sizes = view->sizes;
    for (int64_t& size : sizes) size = std::min<int64_t>(size, 2);
    lines += is_discrete(view->dtype)
                 ? fmt::format("{} = {}\n", name, python->filled(0, view->dtype, sizes, ""))
                 : fmt::format("{} = torch.ones([{}], requires_grad=True).clone()\n", name,
                               fmt::join(sizes, ", "));
    if (changed_tensor.empty() && is_changed(*view)) changed_tensor = name;
  }
  if (changed_tensor.empty()) return std::nullopt;
  return fmt::format("{}result = torch.ops.aten.{}({})\n{}result.sum().backward()\n", lines,
                     ops::short_name(called.name), fmt::join(arguments, ", "),
                     lines_that_change(changed_tensor, change));
}

std::string plain_script(const ChangedInPlace& change) {
  return fmt::format(
      "{}{}saved = weight.clone()\nresult = saved * weight{}\n{}result.sum().backward()\n",
      kScriptStart, kOneWeight, comment_on(change.needed_by), lines_that_change("saved", change));
}

std::string plain_script(const SecondBackward& second) {
  const auto kept = fmt::format("{}{}kept = weight * weight{}\n", kScriptStart, kOneWeight,
                                comment_on(second.freed_op));
  if (!second.carried_by)
    return kept + "first, second = kept.sum(), kept.mean()\nfirst.backward()\nsecond.backward()\n";
  return fmt::format("{}kept.sum().backward()\nlater = kept + weight{}\nlater.sum().backward()\n",
                     kept, comment_on(second.carried_by));
}

std::string plain_script(const NoGradient& missing) {
  // The statements are in the order of the enumerators.
  constexpr const char* kCuts[] = {
      "with torch.no_grad():\n    loss = (weight * 2).sum()", "loss = (weight * 2).detach().sum()",
      "loss = (weight * 2).argmax().float()", "loss = torch.tensor((weight * 2).sum().item())"};
  const auto loss = missing.cuts.empty() ? "weight.requires_grad_(False)\nloss = (weight * 2).sum()"
                                         : kCuts[static_cast<size_t>(missing.cuts[0].how)] +
                                               comment_on(missing.cuts[0].at);
  return fmt::format("{}{}{}\nloss.backward()\n", kScriptStart, kOneWeight, loss);
}

CheckedScript check_script(std::string script, TrainingError error, const std::string& python,
                           int64_t memory) {
  const auto printed =
      python_runner::PythonProcess(python, script, {}, memory).wait(kSecondsForAutogradScript);
  if (!printed) return {std::move(script), "it was stopped before it ended"};
  if (training_error_in(*printed) == error) return {std::move(script)};
  return {std::move(script), printed->empty() ? "it ran without an error"
                                              : "it ended with: " + printable(last_line(*printed))};
}

}  // namespace

CheckedScript autograd_script(const Capture& capture, const Cause& cause, const std::string& python,
                              int64_t memory) {
  using enum TrainingError;
  if (const auto* second = std::get_if<SecondBackward>(&cause))
    return check_script(plain_script(*second), kSecondBackward, python, memory);
  if (const auto* missing = std::get_if<NoGradient>(&cause))
    return check_script(plain_script(*missing), kNoGradient, python, memory);
  const auto& change = std::get<ChangedInPlace>(cause);
  if (const auto script = script_with_own_op(capture, change)) {
    if (auto checked = check_script(*script, kChangedInPlace, python, memory);
        checked.unconfirmed_reason.empty())
      return checked;
  }
  return check_script(plain_script(change), kChangedInPlace, python, memory);
}

}  // namespace torchrepro::minimizer
