#include "cli/rescue_report.h"

#include <fmt/format.h>

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "replayer/report/text_block.h"

namespace torchrepro::cli {
namespace {

std::string python_text_of(const std::string& text) {
  return printable(
      nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

std::string describe_rescue(const collector::RescueResult& rescue) {
  TextBlock block;
  if (!rescue.refusal.empty()) {
    block.add("Rescued", fmt::format("nothing: {}.", printable(rescue.refusal)));
    return to_text(block.rows);
  }
  const int ranks = rescue.separate_ranks;
  block.add(
      "Rescued",
      fmt::format("{} ({}): the weights{}{} after {}", printable(shell_quote(rescue.path.string())),
                  format_size(rescue.bytes), rescue.has_optimizer ? " and the optimizer" : "",
                  ranks > 0 ? " of " + count_of(ranks, "rank") : "",
                  count_of(rescue.finished_steps, "finished step")));
  block.add_each("Caveat", rescue.caveats, printable);
  block.add("Resume", fmt::format("step = torchrepro.restore({}, model{}{})",
                                  python_text_of(rescue.path.string()),
                                  rescue.has_optimizer ? ", optimizer" : "",
                                  rescue.has_scaler ? ", scaler=scaler" : ""));
  return to_text(block.rows);
}

}  // namespace

std::string describe_rescues(std::span<const collector::Collection::Rescue> rescues) {
  // After one rank's refusal, the other ranks are tried as they fail. Their job gets one answer.
  bool have_ranks_an_answer = std::ranges::any_of(rescues, [](const auto& rescue) {
    return rescue.is_of_rank && rescue.result.refusal.empty();
  });
  std::set<std::string> refusals;
  std::string text;
  for (const auto& [capture, result, is_of_rank] : rescues) {
    const bool is_repeat =
        !result.refusal.empty() && ((is_of_rank && std::exchange(have_ranks_an_answer, true)) ||
                                    !refusals.insert(result.refusal).second);
    if (!is_repeat) text += describe_rescue(result);
  }
  return text;
}

void report_rescues(std::span<const collector::Collection::Rescue> rescues) {
  std::fputs(describe_rescues(rescues).c_str(), stderr);
}

}  // namespace torchrepro::cli
