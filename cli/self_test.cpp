#include "cli/self_test.h"

#include <unistd.h>

#include <cstdlib>

#include "base/sandbox/child.h"
#include "cli/commands.h"
#include "cli/record.h"
#include "formats/file/reader.h"
#include "replayer/analysis/replay.h"
#include "replayer/report/doctor_output.h"

namespace torchrepro::cli {
namespace {

namespace fs = std::filesystem;

constexpr double kSelfTestTimeout = 300;

// The label is computed on the device, so that only a copy from the device can reveal its value.
constexpr const char* kSelfTestJob = R"(import sys
sys.path[:] = filter(None, sys.path)  # Not from the current folder.
import torch
model = torch.nn.Linear(4, 3).to(sys.argv[1])
labels = torch.randint(7, 8, (1,), device=sys.argv[1])
torch.nn.functional.cross_entropy(model(torch.ones(1, 4, device=sys.argv[1])), labels).item()
)";

Finding look_for_planted_label(const fs::path& folder, const std::string& device) {
  for (const auto& entry : fs::directory_iterator(folder)) {
    const Capture capture = read_capture(entry.path());
    const Replay result = replay(capture, {.quiet = true});
    const Failed* failure = result.failure();
    if (failure != nullptr && failure->bad_element &&
        failure->bad_element->value == Number(int64_t{7})) {
      return passed_self_test_finding(device, capture, *failure);
    }
  }
  return failed_self_test_finding(device);
}

}  // namespace

Finding run_self_test(const std::string& device) {
  std::string folder = fs::temp_directory_path() / "torchrepro-XXXXXX";
  checked(::mkdtemp(folder.data()) == nullptr ? -1 : 0, "cannot make a folder for the self-test");
  const RecordFlags flags{folder, "", false, {python_program(), "-c", kSelfTestJob, device}};
  sandbox::run_in_child([&](int /*result*/) { run_record(flags); }, kSelfTestTimeout,
                        /*quiet=*/true);
  auto finding = look_for_planted_label(folder, device);
  fs::remove_all(folder);
  return finding;
}

}  // namespace torchrepro::cli
