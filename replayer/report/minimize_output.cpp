#include "replayer/report/minimize_output.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "replayer/report/origin_text.h"
#include "replayer/report/report_json.h"
#include "replayer/report/report_text.h"

namespace torchrepro {
namespace {

constexpr size_t kLongestScriptShown = 2048;

std::string script_if_short(const std::string& script) {
  return script.size() <= kLongestScriptShown ? printable_lines(script) + "\n" : "";
}

std::string describe_script_check(const MinimizeReport& report) {
  std::string text = report.unconfirmed_reason.empty()
                         ? "repro.py fails in a fresh process."
                         : "repro.py is NOT confirmed: " + report.unconfirmed_reason + ".";
  if (report.strays_in_interpreter)
    text += " In Triton's interpreter, its launch goes outside the same tensor, on the same line.";
  if (report.passes_with_valid_value) {
    text += *report.passes_with_valid_value ? " With a valid value, the op passes."
                                            : " With a valid value, the op still does not pass.";
  }
  return text;
}

std::string describe_private_remains(const MinimizeReport& report) {
  auto remains = report.values_from_job;
  if (!report.kernel_source.empty())
    remains.insert(remains.begin(),
                   "the source code of " + printable(report.kernel_source) + " and what it calls");
  for (const auto& name : report.custom_ops) remains.push_back("the name of " + name);
  if (remains.empty()) return "Only shapes, zeros and ones are left.";
  return fmt::format("Left from your job: {}. The rest is zeros and ones.",
                     fmt::join(remains, ", "));
}

}  // namespace

std::string describe_search_progress(const SearchSummary& search) {
  return fmt::format("{}, {}, try {}", count_of(search.ops, "op"),
                     count_of(search.elements, "element"), search.tries);
}

std::string describe_search(const SearchSummary& search, const std::string& script) {
  return fmt::format(
      "torchrepro: shrunk to {} and {} in {} {}{}\n\n{}", count_of(search.ops, "op"),
      count_of(search.elements, "element"), search.tries, search.tries == 1 ? "try" : "tries",
      search.stopped_early ? ", and then stopped early" : "", script_if_short(script));
}

std::string describe_autograd_script(const std::string& script) {
  return "torchrepro: this script makes the same mistake as the job, on tiny tensors\n\n" +
         script_if_short(script);
}

std::string describe_minimized(const MinimizeReport& report) {
  std::string text;
  if (report.replaced_script) {
    text = "The first script did not fail as the job did, so repro.py calls the op directly.\n\n" +
           script_if_short(*report.replaced_script);
  }
  TextBlock block;
  block.add("Checked", describe_script_check(report));
  block.add("Private", describe_private_remains(report));
  block.add("Wrote", printable((report.folder / "").string()) +
                         (report.has_cpp_program ? "{report.md,repro.py,repro.cpp,min.repro}"
                                                 : "{report.md,repro.py,min.repro}"));
  if (report.divergence) {
    block.add("Diverged",
              describe_divergence(*report.divergence) + " The script shows only the consequence.");
  }
  return text + to_text(block.rows);
}

Json minimized_json(const MinimizeReport& report) {
  return {{"ops", report.search.ops},
          {"elements", report.search.elements},
          {"tries", report.search.tries},
          {"folder", report.folder.string()},
          {"compiled", report.fails_only_when_compiled},
          {"wrong_values", report.returns_wrong_values},
          {"stopped_early", report.search.stopped_early},
          {"script_confirmed", report.unconfirmed_reason.empty()},
          {"repair_passes", or_null(report.passes_with_valid_value)},
          {"holds_source", !report.kernel_source.empty()},
          {"real_values", report.values_from_job}};
}

std::string describe_nothing_to_minimize(const Report& report) {
  TextBlock block = explain_replay(report);
  block.headline = "nothing to minimize: " + block.headline;
  return to_text(block);
}

Json nothing_to_minimize_json(const Report& report) {
  return {{"ops", nullptr}, {"elements", nullptr}, {"tries", 0}, {"replay", report_json(report)}};
}

std::string describe_folder_change(const std::filesystem::path& wanted,
                                   const std::filesystem::path& chosen) {
  return fmt::format(
      "torchrepro: {} has files that were edited or are not from this capture, so the results go "
      "to {}\n",
      printable(wanted.string()), printable(chosen.string()));
}

}  // namespace torchrepro
