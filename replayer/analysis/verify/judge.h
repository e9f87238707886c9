#pragma once

#include <map>
#include <memory>

#include "replayer/analysis/verify/parts.h"

namespace torchrepro::analysis {

struct Judgement {
  // A difference that a quick check has cleared names only its op.
  Comparison comparison = SkipReason::kNotComparable;
  bool only_on_device = false;  // No part of the op was compared with the CPU.
};

// Decides for each op of a replay whether its outputs are right, by the cheapest means that can:
//
// 1. A quick check in float64 (quick_check.h) clears most ops. A kernel's bug may affect float64
//    too, so the first call with each layout is checked on the CPU. Most repeats are checked on the
//    device that ran them.
// 2. The other ops get the full check, by Reference on the CPU. Only Reference can find an op
// wrong.
//
// Use one Judge for a whole replay, in a child process.
class Judge {
 public:
  // `target` is the replay's device.
  Judge(const Capture& capture, c10::Device target);
  Judge(const Judge&) = delete;
  Judge& operator=(const Judge&) = delete;
  ~Judge();

  // `on_gpu` says that the op ran on the target, and that the target is not the CPU.
  Judgement judge(const OpParts& op, const std::vector<Output>& outputs, bool on_gpu);

 private:
  struct FullCheck;
  struct Layout {
    std::vector<Value> arguments;
    int64_t calls_judged = 0;
  };

  Judgement judge_part(size_t op, const Part& part, const std::vector<Output>& outputs, bool on_gpu,
                       double longest_sum);
  Comparison ask_reference(size_t op, const Part& part, std::vector<Output> outputs, bool on_gpu,
                           double longest_sum);
  Layout& find_layout(const Op& op, const Part& part);

  const Capture& capture_;
  c10::Device target_;
  // The key is the operator, the settings and the bytes of the arguments.
  std::map<std::tuple<uint32_t, Settings, int64_t>, std::vector<Layout>> layouts_;
  // Holds, for each operator, the largest share of the tolerance in a call that Reference passed.
  std::map<uint32_t, double> closest_passed_;
  // Keeps the reference runs of the latest full check, for a caller that judges other outputs of
  // that op.
  std::unique_ptr<FullCheck> full_check_;
};

}  // namespace torchrepro::analysis
