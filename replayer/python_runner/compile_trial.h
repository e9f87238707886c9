#pragma once

#include "replayer/analysis/verdict.h"
#include "replayer/python_runner/script_case.h"

// Gives the ops of a job's compiled code to torch.compile again, for `compare` and `minimize`. Each
// trial is a script that the exporter writes and a fresh Python runs. It needs a compiler, and
// takes seconds. The rules of replayer/analysis/replay.h hold for the caller.
namespace torchrepro::python_runner {

// Whether a script may give the op to the compiler.
bool may_be_compiled(const Capture& capture, const Op& op);

// That of the case's accelerator, or "cpu".
std::string device_type_of(const Capture& ops);

class CompileTrial {
 public:
  CompileTrial(const Capture& capture, std::string python);

  struct Found {
    CompiledTrial trial;
    std::optional<ScriptCase> failing;  // The ops of one run of compiled code, if they fail.
  };

  // Nothing if the job did not fail in compiled code, or did so on a device that is not here.
  [[nodiscard]] std::optional<Found> find(const ReplayOptions& options, bool has_gpu) const;

  // Whether these ops pass as they are, and fail as the job did when they are compiled.
  [[nodiscard]] CompiledTrial run(const ScriptCase& ops, const ReplayOptions& options) const;

 private:
  [[nodiscard]] CompiledTrial judge(const std::string& printed) const;

  const Capture& capture_;
  std::string python_;
  std::string error_;  // The job's, without what differs between two compilations.
};

}  // namespace torchrepro::python_runner
