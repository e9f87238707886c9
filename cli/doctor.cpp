#include "cli/capture_flags.h"
#include "cli/commands.h"
#include "cli/self_test.h"
#include "formats/facts.h"
#include "replayer/doctor/this_machine.h"
#include "replayer/engine/libraries.h"
#include "replayer/report/doctor_output.h"

namespace torchrepro::cli {
namespace {

struct DoctorFlags : CaptureFlags {
  bool self_test = false;
};

int run_doctor(const DoctorFlags& flags) {
  Facts known;
  std::vector<Finding> findings;
  bool has_gpu = true;
  if (flags.capture.empty()) {
    load_libraries(flags.libraries);
    const MachineCheck check = check_this_machine();
    known = check.facts;
    has_gpu = !check.device.empty();
    findings = examine(known);
    findings.push_back(kernel_test_finding(check.device, check.error));
    if (flags.self_test && has_gpu) findings.push_back(run_self_test(check.device));
  } else {
    known = open_capture(flags).facts;
    findings = examine(known);
    if (!known.contains(facts::kCudaRuntime)) findings.push_back(missing_facts_finding(known));
  }
  if (flags.json) {
    print_json(set_up_check_json(known, findings));
  } else {
    std::fputs(describe_set_up_check(known, findings).c_str(), stdout);
  }
  if (has_set_up_problem(findings)) return kFailure;
  return flags.self_test && !has_gpu ? kCannotTell : kDone;
}

}  // namespace

Command define_doctor(CLI::App& parser) {
  const auto flags = std::make_shared<DoctorFlags>();
  parser.description("Check this machine's CUDA set-up, or the one that a capture came from");
  parser.footer("Exits with 1 if it finds a problem.");
  add_capture_flags(parser, *flags);
  add_load_flag(parser, *flags);
  parser
      .add_flag("--self-test", flags->self_test,
                "Plant a bad label on this GPU, and see that record and replay find it")
      ->excludes(parser.get_option("capture")->required(false));
  return {[flags] { return run_doctor(*flags); }};
}

}  // namespace torchrepro::cli
