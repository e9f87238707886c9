#include "recorder/collector/machine_facts.h"

#include <gnu/libc-version.h>

#include <fstream>

#include "base/text.h"
#include "formats/facts.h"

namespace torchrepro::collector {
namespace {

std::string setting_in(const char* path, std::string_view key, char separator) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    std::erase(line, '"');
    return first_line(line.substr(line.find(separator) + 1));
  }
  return "";
}

}  // namespace

void add_machine_facts(Capture& capture) {
  const auto put = [&](std::string_view key, const std::string& value) {
    if (!value.empty()) capture.facts[std::string(key)] = value;
  };
  put(facts::kSystem, setting_in("/etc/os-release", "PRETTY_NAME", '='));
  put(facts::kProcessor, setting_in("/proc/cpuinfo", "model name", ':'));
  put(facts::kLibc, std::string("glibc-") + ::gnu_get_libc_version());
}

}  // namespace torchrepro::collector
