#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/self_test.h"
#include "formats/facts.h"
#include "replayer/doctor/this_machine.h"
#include "replayer/engine/libraries.h"
#include "replayer/report/json.h"
#include "replayer/report/layout.h"

namespace torchrepro::cli {
namespace {

std::string describe_set_up(const Facts& all) {
  std::string text;
  for (const auto key :
       {facts::kTorch, facts::kGpu, facts::kCudaRuntime, facts::kCudaDriver, facts::kCudnnLoaded}) {
    if (const auto found = all.find(key); found != all.end()) {
      text += fmt::format("{}{} {}", text.empty() ? "" : ", ", key, printable(found->second));
    }
  }
  return text;
}

Finding live_finding(const MachineCheck& check) {
  if (check.device.empty())
    return {"live", false, "No GPU can be used here, so no kernel was tried.", ""};
  const auto subject = "A convolution and a matrix product on " + check.device;
  if (check.error.empty()) return {"live", false, subject + " agree with the CPU.", ""};
  return {"live", true, subject + " failed: " + printable(check.error), ""};
}

}  // namespace

int doctor_command(const CaptureFlags& flags, bool self_test) {
  Facts all;
  std::vector<Finding> findings;
  bool has_gpu = true;
  if (flags.capture.empty()) {
    load_libraries(flags.libraries);
    const MachineCheck check = check_this_machine();
    all = check.facts;
    has_gpu = !check.device.empty();
    findings = examine(all);
    findings.push_back(live_finding(check));
    if (self_test && has_gpu) findings.push_back(run_self_test(check.device));
  } else {
    all = open_capture(flags).facts;
    findings = examine(all);
    if (!all.contains(facts::kCudaRuntime)) {
      findings.push_back({"facts", false,
                          all.contains(facts::kGpu)
                              ? "The set-up was not checked: the job did not die of an exception, "
                                "so the capture has no facts about its CUDA libraries."
                              : "The capture has no facts about CUDA: the job used none, or did "
                                "not die of an exception.",
                          ""});
    }
  }

  const bool fault = std::ranges::any_of(findings, &Finding::fault);
  if (flags.json) {
    Json list = Json::array();
    for (const auto& finding : findings) {
      list.push_back({{"rule", finding.rule},
                      {"fault", finding.fault},
                      {"text", finding.text},
                      {"next", or_null(finding.next)}});
    }
    print_json({{"fault", fault}, {"findings", list}, {"facts", all}});
  } else {
    Explanation explanation{fault ? "the set-up has a fault" : "no fault was found in the set-up",
                            {{"Set-up", describe_set_up(all)}}};
    for (const auto& finding : findings) {
      explanation.lines.push_back({finding.fault ? "Fault" : "Note", finding.text});
      if (!finding.next.empty()) explanation.lines.push_back({"Next", finding.next});
    }
    print(stdout, explanation);
  }
  return fault ? kFailure : self_test && !has_gpu ? kCannotTell : kDone;
}

}  // namespace torchrepro::cli
