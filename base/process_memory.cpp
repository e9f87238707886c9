#include "base/process_memory.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <string>

namespace torchrepro {
namespace {

// The kernel gives these sizes in kibibytes.
int64_t size_in_status(int pid, std::string_view key) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  int64_t size = 0;
  for (std::string word; status >> word && !(word == key && status >> size);) {
  }
  return size * 1024;
}

}  // namespace

int64_t private_memory(int pid) { return size_in_status(pid, "RssAnon:"); }

// The kernel tracks only the peak of all resident memory, so mapped files and shared memory are
// subtracted.
int64_t peak_private_memory(int pid) {
  return std::max(private_memory(pid), size_in_status(pid, "VmHWM:") -
                                           size_in_status(pid, "RssFile:") -
                                           size_in_status(pid, "RssShmem:"));
}

}  // namespace torchrepro
