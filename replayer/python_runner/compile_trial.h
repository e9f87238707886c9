#pragma once

#include "replayer/analysis/verdict.h"
#include "replayer/python_runner/script_case.h"

// Tests whether torch.compile caused a job's error, for `compare` and `minimize`. A trial is a
// script in a fresh Python that runs the ops of one compiled graph, first eagerly and then
// compiled. It needs a C++ compiler, and takes seconds. The caller forks, so it must have one
// thread and must not have used a device.
namespace torchrepro::python_runner {

// Returns true if a trial may give the op to the compiler.
bool may_be_compiled(const Capture& capture, const Op& op);

// Returns the type of the case's accelerator, such as "cuda", or "cpu" if the case uses none.
std::string device_type_of(const Capture& ops);

class CompileTrial {
 public:
  CompileTrial(const Capture& capture, std::string python);

  struct Found {
    CompiledTrial trial;
    std::optional<ScriptCase> failing;  // The case, if the result is kFailsAsInJob.
  };

  // Tries the runs of compiled graphs in which the job may have failed, until one fails as the job
  // did. Returns nullopt if there is no such run, or if a run needs a GPU and this machine has
  // none.
  [[nodiscard]] std::optional<Found> find(const ReplayOptions& options, bool has_gpu) const;

  // Runs one trial. The result is kFailsAsInJob if the ops pass eagerly, and give the job's error
  // when they are compiled.
  [[nodiscard]] CompiledTrial run(const ScriptCase& ops, const ReplayOptions& options) const;

 private:
  [[nodiscard]] CompiledTrial interpret_output(const std::string& printed) const;

  const Capture& capture_;
  std::string python_;
  std::string error_;  // The job's error, without paths and generated names.
};

}  // namespace torchrepro::python_runner
