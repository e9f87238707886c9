#include "replayer/doctor/this_machine.h"

#include <ATen/ops/conv2d.h>
#include <ATen/ops/rand.h>
#include <torch/version.h>

#include "base/sandbox/child_result.h"
#include "base/signals.h"
#include "base/text.h"
#include "formats/facts.h"
#include "pytorch/device/cuda.h"
#include "pytorch/device/device.h"

namespace torchrepro {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MachineCheck, facts, device, error)

namespace {

constexpr double kTimeout = 300;

std::string try_kernels(c10::Device device) {
  const auto images = at::rand({2, 8, 16, 16});
  const auto filters = at::rand({8, 8, 3, 3});
  const auto compute = [&](c10::Device on) {
    const auto features = at::conv2d(images.to(on), filters.to(on)).flatten(1);
    return features.mm(features.t()).cpu();
  };
  try {
    // The tolerance is loose enough for TF32.
    return compute(device).allclose(compute(c10::kCPU), /*rtol=*/1e-2)
               ? ""
               : "the results differ from the CPU's";
  } catch (const c10::Error& error) {
    return first_line(device::message_of(error));
  }
}

MachineCheck check_here() {
  MachineCheck check;
  if (const auto device = device::open_accelerator()) {
    check.device = device->str();
    check.error = try_kernels(*device);
  }
  // The facts are read after the convolution, because the convolution loads cuDNN's libraries.
  check.facts = device::cuda::describe(0);
  check.facts[std::string(facts::kTorch)] = TORCH_VERSION;
  if (!check.error.empty()) check.facts[std::string(facts::kReported)] = check.error;
  return check;
}

}  // namespace

MachineCheck check_this_machine() {
  const auto ended = sandbox::run_in_child(
      [](int result_file) { sandbox::send_result(result_file, check_here()); }, kTimeout,
      /*quiet=*/true);
  if (const auto* result_file = std::get_if<Descriptor>(&ended))
    return sandbox::receive_result(*result_file).get<MachineCheck>();
  const auto* crash = std::get_if<sandbox::Crashed>(&ended);
  return {{},
          "the accelerator",
          crash != nullptr ? "it crashed with " + signal_name(crash->signal) : "it did not finish"};
}

}  // namespace torchrepro
