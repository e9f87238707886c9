#include "torchrepro/record.h"

#include <torch/version.h>

#include <cerrno>
#include <cstdio>

#include "formats/facts.h"
#include "pytorch/device/device.h"
#include "recorder/block.h"

namespace torchrepro {

void record(const std::string& folder, const std::function<void()>& work) {
  const Facts known = {{std::string(facts::kProgram), program_invocation_short_name},
                       {std::string(facts::kTorch), TORCH_VERSION}};
  recorder::Block block(folder, {}, known, {});
  try {
    work();
  } catch (const std::exception& error) {
    const auto message = device::message_of(error);
    std::fputs(block.fail({message, error.what(), message}).text.c_str(), stderr);
    throw;
  } catch (...) {
    const std::string message = "an exception that is no std::exception";
    std::fputs(block.fail({message, message, message}).text.c_str(), stderr);
    throw;
  }
  std::fputs(block.end().text.c_str(), stderr);
}

void step() { recorder::end_step(); }

}  // namespace torchrepro
