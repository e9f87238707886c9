// Usage: verify_rates cpu|gpu CAPTURE...
//
// Measures the false positives and the detection rate of `verify`. It checks every op of each
// capture unchanged, and again with each of five errors planted in the op's result. It prints one
// JSON line for each capture.
#include <ATen/ops/rand_like.h>

#include <filesystem>
#include <iostream>

#include "base/sandbox/child_result.h"
#include "formats/file/reader.h"
#include "pytorch/device/cuda.h"
#include "replayer/analysis/verify/judge.h"
#include "replayer/analysis/verify/op_walk.h"
#include "replayer/engine/enter_mode.h"

namespace torchrepro {
namespace {

using nlohmann::json;

at::Tensor largest_of(const at::Tensor& values) { return values.nan_to_num(0, 0, 0).abs().max(); }

constexpr std::pair<const char*, at::Tensor (*)(const at::Tensor&)> kPlantedErrors[] = {
    {"offset", [](const at::Tensor& values) { return values.add(largest_of(values).mul(0.1)); }},
    {"scale", [](const at::Tensor& values) { return values.mul(1.1); }},
    {"transposed",
     [](const at::Tensor& values) {
       return values.dim() < 2 ? values : values.mT().reshape(values.sizes());
     }},
    {"last row",
     [](const at::Tensor& values) {
       auto dropped = values.clone();
       (values.dim() == 0 ? dropped : dropped[-1]).zero_();
       return dropped;
     }},
    {"stale", [](const at::Tensor& values) {
       return at::rand_like(values).mul(2).sub(1).mul(largest_of(values));
     }}};

class Tally final : public analysis::OpWalk {
 public:
  Tally(const Capture& capture, const ReplayOptions& options, c10::Device target)
      : OpWalk(capture, options, target), capture_(capture), judge_(capture, target) {}

  json counts = {{"checked", 0},
                 {"skipped", 0},
                 {"false_positives", json::array()},
                 {"planted", json::object()}};

 private:
  static void add(json& count, int more) {
    count = count.is_null() ? more : count.get<int>() + more;
  }

  bool on_op(const analysis::OpParts& op, const std::vector<analysis::Output>& outputs,
             bool on_gpu) override {
    const Comparison comparison = judge_.judge(op, outputs, on_gpu).comparison;
    const bool is_judged = std::holds_alternative<Difference>(comparison);
    add(counts[is_judged ? "checked" : "skipped"], 1);
    if (const Difference* wrong = wrong_in(comparison)) {
      counts["false_positives"].push_back({full_name(operator_of(capture_, capture_.ops[op.op])),
                                           wrong->output.slot, wrong->found, wrong->expected,
                                           wrong->allowed});
    } else if (is_judged && outputs[0].values.is_floating_point() &&
               outputs[0].values.element_size() > 1) {
      plant(op, outputs[0], on_gpu);
    }
    return true;
  }

  void plant(const analysis::OpParts& op, const analysis::Output& output, bool on_gpu) {
    const auto values = analysis::on_host(output.values);
    for (const auto& [name, corrupt] : kPlantedErrors) {
      const auto corrupted = corrupt(values);
      if (corrupted.isclose(values, 0, 0, /*equal_nan=*/true).all().item<bool>()) continue;
      json& count =
          counts["planted"][std::string(info(static_cast<DType>(corrupted.scalar_type())).name)]
                [name];
      const auto judgement =
          judge_.judge(op, {{output.id, corrupted.to(output.values.device())}}, on_gpu);
      add(count[0], wrong_in(judgement.comparison) != nullptr ? 1 : 0);
      add(count[1], 1);
    }
  }

  void on_skipped(size_t op, SkipReason /*why*/) override {
    add(counts["skipped"],
        operator_of(capture_, capture_.ops[op]).effect == Effect::kCompute ? 1 : 0);
  }

  const Capture& capture_;
  analysis::Judge judge_;
};

}  // namespace
}  // namespace torchrepro

int main(int argc, char** argv) try {
  using namespace torchrepro;
  const ReplayOptions options{.mode = std::string_view(argv[1]) == "gpu" ? Mode::kGpu : Mode::kCpu};
  if (options.mode == Mode::kGpu) device::cuda::load_torch_kernels();
  for (const std::filesystem::path path : std::span(argv, argc).subspan(2)) {
    const Capture capture = read_capture(path);
    const auto counts = sandbox::result_of_child<json>(options.timeout, [&] {
      Tally tally(capture, options, replayer::enter_mode(capture, options).value());
      try {
        tally.run();
      } catch (const std::exception& error) {
        tally.counts["false_positives"].push_back(
            {"the verification did not finish", error.what()});
      }
      return tally.counts;
    });
    std::cout << json::array({path.stem().string(), counts.value_or(nullptr)}) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
