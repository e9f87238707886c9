#include "base/streamed_file.h"

#include <unistd.h>

#include <filesystem>
#include <vector>

#include "base/file.h"
#include "tests/unit/catch.h"

namespace torchrepro {
namespace {

TEST_CASE("a streamed file holds its bytes in order, whatever its size") {
  const size_t size = GENERATE(0, 5, 8 << 20, (24 << 20) + 5);
  std::vector<std::byte> bytes(size);
  for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::byte>(i % 251);
  const Descriptor file = nameless_file(std::filesystem::temp_directory_path());
  // A file that starts at an odd offset cannot bypass the cache.
  const int64_t start = GENERATE(0, 3);
  ::lseek(file.get(), start, SEEK_SET);

  StreamedFile streamed(file.get());
  streamed.append(std::span(bytes).first(size / 3));
  streamed.append(std::span(bytes).subspan(size / 3));
  streamed.finish();

  CHECK(::lseek(file.get(), 0, SEEK_CUR) == start + std::ssize(bytes));
  std::vector<std::byte> found(size);
  read_fully(file.get(), start, found);
  CHECK((found == bytes));
}

}  // namespace
}  // namespace torchrepro
