#include "replayer/report/doctor_output.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "formats/facts.h"
#include "replayer/report/report_parts.h"
#include "replayer/report/text_block.h"

namespace torchrepro {
namespace {

std::string list_versions(const Facts& known) {
  std::string text;
  for (const auto key :
       {facts::kTorch, facts::kGpu, facts::kCudaRuntime, facts::kCudaDriver, facts::kCudnnLoaded}) {
    if (const auto found = known.find(key); found != known.end())
      text += fmt::format("{}{} {}", text.empty() ? "" : ", ", key, printable(found->second));
  }
  return text;
}

Json finding_json(const Finding& finding) {
  return {{"rule", finding.rule},
          {"fault", finding.is_problem},
          {"text", finding.text},
          {"next", or_null(finding.next)}};
}

}  // namespace

Finding kernel_test_finding(const std::string& device, const std::string& error) {
  if (device.empty())
    return {"live", false, "No GPU can be used here, so no kernel was tried.", ""};
  const auto subject = "A convolution and a matrix product on " + device;
  if (error.empty()) return {"live", false, subject + " agree with the CPU.", ""};
  return {"live", true, subject + " failed: " + printable(error), ""};
}

Finding missing_facts_finding(const Facts& known) {
  return {"facts", false,
          known.contains(facts::kGpu)
              ? "The set-up was not checked: the job did not die of an exception, so the capture "
                "has no facts about its CUDA libraries."
              : "The capture has no facts about CUDA: the job used none, or did not die of an "
                "exception.",
          ""};
}

Finding passed_self_test_finding(const std::string& device, const Capture& capture,
                                 const Failed& failure) {
  return {"self_test", false,
          fmt::format(
              "The label 7 was planted on {}. The job died with \"{}\", and the replay found: {}.",
              device, printable(summarize_job_error(capture)),
              printable(report_failure(capture, {}, failure).summary)),
          ""};
}

Finding failed_self_test_finding(const std::string& device) {
  return {
      "self_test", true,
      fmt::format("The label 7 was planted on {}, and record and replay did not find it.", device),
      "Run `torchrepro record` on any script to see why."};
}

bool has_set_up_problem(const std::vector<Finding>& findings) {
  return std::ranges::any_of(findings, &Finding::is_problem);
}

std::string describe_set_up_check(const Facts& known, const std::vector<Finding>& findings) {
  TextBlock block{has_set_up_problem(findings) ? "the set-up has a problem"
                                               : "no problem was found in the set-up",
                  {{"Set-up", list_versions(known)}}};
  for (const Finding& finding : findings) {
    block.add(finding.is_problem ? "Problem" : "Note", finding.text);
    block.add("Next", finding.next);
  }
  return to_text(block);
}

Json set_up_check_json(const Facts& known, const std::vector<Finding>& findings) {
  return {{"fault", has_set_up_problem(findings)},
          {"findings", json_array(findings, finding_json)},
          {"facts", known}};
}

}  // namespace torchrepro
