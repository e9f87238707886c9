#include <sys/socket.h>

#include <filesystem>
#include <thread>

#include "base/memory_limit.h"
#include "recorder/collector/reads_after_failure.h"
#include "recorder/journal/collector_protocol.h"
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

// Stands for a failed process that has every tensor.
void answer_requests(int socket) {
  for (protocol::Request request{}; protocol::receive_value(socket, request);) {
    protocol::send_value(socket, true);
    protocol::send_bytes(socket, Bytes(request.size));
  }
}

TEST_CASE("late reads take a quarter of the free disk, for the latest ops first") {
  std::array<int, 2> ends{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  const Descriptor theirs(ends[0]);
  const std::jthread process(answer_requests, theirs.get());
  const Descriptor ours(ends[1]);
  collector::ReadsAfterFailure reads(ours.get());
  std::vector<Blob> blobs;
  for (const int64_t size : {100, 600, 600}) blobs.push_back(reads.reader()({}, {0, size}));
  reads.grant(/*free_bytes=*/4000);
  CHECK(blobs[0].read_all().size() == 100);
  CHECK_THROWS_AS(blobs[1].read_all(), BlobLost);
  CHECK(blobs[2].read_all().size() == 600);
}

}  // namespace
}  // namespace torchrepro
