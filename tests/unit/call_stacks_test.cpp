#include "recorder/encoding/call_stacks.h"

#include <map>
#include <set>

#include "tests/unit/catch.h"

namespace torchrepro::recorder {
namespace {

// The fake stack is one frame at this line, or is empty if the line is 0.
int32_t line = 0;
int walks = 0;

constexpr FrameSource kOneLine{
    .identify = [](size_t /*most_frames*/) { return RawStack{static_cast<uint64_t>(line)}; },
    .walk = [](RawFrame* frames, size_t /*capacity*/) -> size_t {
      ++walks;
      frames[0] = {nullptr, static_cast<uint64_t>(line)};
      return 1;
    },
    .describe = [](size_t /*depth*/) { return std::vector<SourceLine>{{"job.py", "f", line}}; }};

TEST_CASE("a stack keeps its number and is walked once, in whatever order stacks come") {
  Journal journal(1 << 20);
  CallStacks stacks(journal, kOneLine);
  RecordingLock mutex;
  std::unique_lock lock(mutex);
  std::map<int32_t, uint32_t> numbers = {{0, 0}};
  walks = 0;
  for (const int32_t next : {0, 1, 2, 2, 3, 1, 2, 3, 0, 3, 2, 1, 4, 2, 4, 0, 1}) {
    line = next;
    const uint32_t number = stacks.current(lock).frame;
    CHECK(numbers.try_emplace(line, number).first->second == number);
  }
  std::set<uint32_t> distinct;
  for (const auto& [its_line, number] : numbers) distinct.insert(number);
  CHECK(distinct.size() == 5);
  CHECK(walks == 4);
}

}  // namespace
}  // namespace torchrepro::recorder
