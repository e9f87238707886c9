#include <filesystem>
#include <map>

#include "base/file.h"
#include "base/memory_limit.h"
#include "tests/unit/catch.h"

namespace torchrepro {
namespace {

namespace fs = std::filesystem;

int64_t usable_with(const std::map<std::string, std::string>& files) {
  std::string root = fs::temp_directory_path() / "cgroup-XXXXXX";
  REQUIRE(::mkdtemp(root.data()) != nullptr);
  for (const auto& [name, text] : files) {
    fs::create_directories((fs::path(root) / name).parent_path());
    write_text_file(fs::path(root) / name, text);
  }
  const int64_t usable = usable_memory(root);
  fs::remove_all(root);
  return usable;
}

TEST_CASE("usable memory is the least limit of the cgroup and those around it") {
  CHECK(usable_with({{"proc/self/cgroup", "0::/job/step\n"},
                     {"sys/fs/cgroup/job/step/memory.max", "max\n"},
                     {"sys/fs/cgroup/job/memory.max", "5000\n"},
                     {"sys/fs/cgroup/other/memory.max", "10\n"}}) == 5000);
  CHECK(usable_with({{"proc/self/cgroup", "5:cpu:/a\n4:memory:/docker/abc\n"},
                     {"sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n"}}) == 7000);
  CHECK(usable_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/memory.max", "max\n"}}) ==
        usable_with({}));
}

}  // namespace
}  // namespace torchrepro
