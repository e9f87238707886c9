// Checks how the tensors that a journal lacks are read from a MemorySource into a capture file.

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <set>
#include <thread>

#include "formats/file/container.h"
#include "recorder/collector/assemble.h"
#include "recorder/collector/memory/process_link.h"
#include "recorder/journal/collector_protocol.h"
#include "recorder/journal/journal.h"
#include "recorder/journal/record_buffer.h"
#include "tests/unit/captures.h"
#include "tests/unit/catch.h"

namespace torchrepro::collector {
namespace {

using journal::Kind;

constexpr int64_t kAmpleDisk = int64_t{1} << 40;

// Returns a part of a made-up storage. The bytes depend on the storage and on their position.
Bytes content_of(uint64_t storage, int64_t size, int64_t skip = 0) {
  Bytes bytes(size);
  for (int64_t at = 0; at < size; ++at)
    bytes[at] = static_cast<std::byte>((storage + skip + at) % 251);
  return bytes;
}

struct FakeSource {
  bool read_tensor(const journal::Version& version, const journal::StridedBytes& /*bytes*/,
                   int64_t skip, std::span<std::byte> into) {
    asked_for.insert(version.storage);
    largest_read = std::max(largest_read, std::ssize(into));
    if (version.storage == unavailable && skip >= unavailable_from) return false;
    std::ranges::copy(content_of(version.storage, std::ssize(into), skip), into.begin());
    return true;
  }

  uint64_t unavailable = 0;      // The storage that cannot be read.
  int64_t unavailable_from = 0;  // Reads of that storage that start before this offset succeed.
  std::set<uint64_t> asked_for;
  int64_t largest_read = 0;
};

// Writes a journal in which each op reads one tensor of bytes.
class JournalBuilder {
 public:
  JournalBuilder() {
    buffer_.start(kOperatorId, "aten::relu", "", Effect::kCompute, uint32_t{1}, "self",
                  Access::kRead);
    REQUIRE(journal_.define(Kind::kOperator, buffer_.bytes()));
    append(Kind::kWindow, journal::Window{/*id=*/1, journal::Cut::kStart, /*threads=*/1});
  }

  // Adds an op whose input the journal describes, but does not hold.
  void add_op(uint64_t storage, int64_t size) {
    begin_op(storage, size);
    append(Kind::kEnd, ops_);
  }

  void add_op_with_saved_input(uint64_t storage, const Bytes& saved) {
    begin_op(storage, std::ssize(saved));
    REQUIRE(journal_.append(Kind::kPiece, saved));
    append(Kind::kEnd, ops_);
  }

  // Writes the capture as the collector does, and returns the bytes of each op's snapshot.
  template <typename Source>
  std::vector<Bytes> stored_inputs(Source& source, int64_t free_disk_bytes = kAmpleDisk,
                                   std::chrono::seconds time_limit = std::chrono::hours(1)) const {
    const JournalReader reader(Descriptor(::fcntl(journal_.descriptor(), F_DUPFD, 0)));
    ReadsAfterFailure reads(std::bind_front(&Source::read_tensor, &source));
    const Assembled assembled = assemble(reader, reader.latest_events(), journal::kMainThread,
                                         &reads, /*whole_range=*/true);
    reads.grant(free_disk_bytes, time_limit);
    const Capture stored = testing::from_bytes(testing::to_bytes(assembled.capture));
    std::vector<Bytes> inputs;
    inputs.reserve(stored.ops.size());
    for (const Op& op : stored.ops) inputs.push_back(op.snapshots.at(0).bytes.read_all());
    return inputs;
  }

 private:
  static constexpr uint32_t kOperatorId = 1;

  template <typename... Values>
  void append(Kind kind, const Values&... values) {
    REQUIRE(journal_.append(kind, buffer_.start(values...).bytes()));
  }

  void begin_op(uint64_t storage, int64_t size) {
    const journal::Begin begin{.op = ++ops_,
                               .operator_id = kOperatorId,
                               .thread = journal::kMainThread,
                               .default_dtype = static_cast<uint8_t>(DType::kFloat32)};
    append(Kind::kBegin, begin, journal::Tag::kTensor,
           journal::Tensor{.storage = storage, .dims = 1}, size, /*stride=*/int64_t{1});
    append(Kind::kSave, journal::Save{ops_, {storage}, {/*begin=*/0, /*run=*/size}});
  }

  recorder::Journal journal_{1 << 20};
  recorder::RecordBuffer buffer_;
  uint64_t ops_ = 0;
};

TEST_CASE("a missing tensor is filled from the source, and an unavailable one stays unsaved") {
  JournalBuilder job;
  job.add_op(1, 100);
  job.add_op(2, 200);
  job.add_op_with_saved_input(3, Bytes(30));
  job.add_op(4, 400);
  FakeSource source;
  source.unavailable = 2;
  CHECK(job.stored_inputs(source) ==
        std::vector{content_of(1, 100), Bytes(), Bytes(30), content_of(4, 400)});
  CHECK(source.asked_for == std::set<uint64_t>{1, 2, 4});
}

TEST_CASE("a large tensor is read a chunk at a time, and is unsaved if a later read fails") {
  constexpr int64_t kSize = 3 * container::kChunkSize + 5;
  JournalBuilder job;
  job.add_op(1, kSize);
  job.add_op(2, kSize);
  FakeSource source;
  source.unavailable = 1;
  source.unavailable_from = container::kChunkSize;
  const auto inputs = job.stored_inputs(source);
  CHECK(inputs.at(0).empty());
  CHECK((inputs.at(1) == content_of(2, kSize)));
  CHECK(source.largest_read == container::kChunkSize);
}

TEST_CASE("reads after the failure take a quarter of the free disk, for the latest ops first") {
  JournalBuilder job;
  job.add_op(1, 100);
  job.add_op(2, 600);
  job.add_op(3, 600);
  FakeSource source;
  CHECK(job.stored_inputs(source, /*free_disk_bytes=*/4000) ==
        std::vector{content_of(1, 100), Bytes(), content_of(3, 600)});
  CHECK(source.asked_for == std::set<uint64_t>{1, 3});
}

TEST_CASE("the source is not read once the time is up") {
  JournalBuilder job;
  job.add_op(1, 100);
  FakeSource source;
  CHECK(job.stored_inputs(source, kAmpleDisk, std::chrono::seconds(0)).at(0).empty());
  CHECK(source.asked_for.empty());
}

// Acts as a failed process that lacks storage 2, and that exits after three requests.
void serve_three_requests(Descriptor socket) {
  protocol::Request request{};
  for (int count = 0; count < 3 && protocol::receive_value(socket.get(), request); ++count) {
    const uint64_t storage = request.version.storage;
    protocol::send_value(socket.get(), storage != 2);
    if (storage != 2)
      protocol::send_bytes(socket.get(), content_of(storage, request.size, request.skip));
  }
}

TEST_CASE("a failed process gives the tensors that it still has, until it exits") {
  std::array<int, 2> ends{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  const std::jthread process(serve_three_requests, Descriptor(ends[0]));
  const Descriptor socket(ends[1]);

  JournalBuilder job;
  for (const uint64_t storage : {1, 2, 3, 4}) job.add_op(storage, 10);
  ProcessLink source(socket.get());
  CHECK(job.stored_inputs(source) ==
        std::vector{content_of(1, 10), Bytes(), content_of(3, 10), Bytes()});
}

}  // namespace
}  // namespace torchrepro::collector
