#pragma once

#include "replayer/analysis/job_end.h"
#include "replayer/analysis/outcome.h"
#include "replayer/report/json.h"

// What `torchrepro doctor` prints. The findings of the set-up rules come with their own words. The
// findings here are about the checks that the command itself makes.
namespace torchrepro {

// Words the test of real kernels. `device` is empty if there is no GPU, and `error` if all passed.
Finding kernel_test_finding(const std::string& device, const std::string& error);

// Says why a capture has no facts about CUDA's libraries.
Finding missing_facts_finding(const Facts& known);

Finding passed_self_test_finding(const std::string& device, const Capture& capture,
                                 const Failed& failure);
Finding failed_self_test_finding(const std::string& device);

bool has_set_up_problem(const std::vector<Finding>& findings);

std::string describe_set_up_check(const Facts& known, const std::vector<Finding>& findings);
Json set_up_check_json(const Facts& known, const std::vector<Finding>& findings);

}  // namespace torchrepro
