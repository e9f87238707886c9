#include "recorder/journal/journal.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/assertion.h"
#include "formats/blob.h"
#include "recorder/collector/journal_reader.h"
#include "recorder/journal/record_buffer.h"
#include "recorder/journal/windows.h"
#include "recorder/triggers/pending_errors.h"
#include "tests/unit/catch.h"

namespace torchrepro::recorder {
namespace {

using journal::Kind;

std::vector<size_t> event_sizes(const Journal& journal) {
  const collector::JournalReader reader(Descriptor(::fcntl(journal.descriptor(), F_DUPFD, 0)));
  std::vector<size_t> sizes;
  for (const auto& entry : reader.entries(journal::Log::kEvents))
    sizes.push_back(entry.body.size());
  return sizes;
}

TEST_CASE("a record is seen only once it is committed") {
  Journal journal(1 << 20);
  REQUIRE(journal.append(Kind::kPiece, Bytes(3)));
  REQUIRE(journal.reserve(Kind::kPiece, 9, 9, Need::kNormal).size() == 9);
  CHECK(event_sizes(journal) == std::vector<size_t>{3});
  journal.commit();
  CHECK(event_sizes(journal) == std::vector<size_t>{3, 9});
}

TEST_CASE("a record that is built in place is read whole, also where it outgrows its segment") {
  Journal journal(4 << 20);
  RecordBuffer buffer;
  std::vector<Bytes> written;
  size_t in_place = 0;
  for (size_t size = 1; size < 80'000; size = size * 9 / 8 + 1) {
    Bytes& body = written.emplace_back(size + 1, static_cast<std::byte>(written.size()));
    body[0] = std::byte{0xff};
    buffer.start_in(journal.next_body()).put(body[0]);
    REQUIRE(journal.define(Kind::kFact, Bytes(3)));  // The encoder does this for a new device.
    buffer.put_raw(&body[1], size);
    in_place += buffer.front() == journal.next_body().data() ? 1 : 0;
    REQUIRE(journal.append(Kind::kPiece, buffer.bytes()));
  }
  CHECK(in_place > 0);
  CHECK(in_place + 1 < written.size());
  const collector::JournalReader reader(Descriptor(::fcntl(journal.descriptor(), F_DUPFD, 0)));
  std::vector<Bytes> read;
  for (const auto& entry : reader.entries(journal::Log::kEvents))
    read.emplace_back(entry.body.begin(), entry.body.end());
  CHECK(read == written);
}

TEST_CASE("a full journal rejects the newest records, the least needed first") {
  Journal journal(1 << 20);
  size_t appended = 0;
  for (const Need need : {Need::kOptional, Need::kNormal, Need::kEssential}) {
    const size_t before = appended;
    while (journal.append(Kind::kPiece, Bytes(1000), need)) ++appended;
    CHECK(appended > before);
  }
  CHECK(event_sizes(journal).size() == appended);
  CHECK(appended * 1000 < 1 << 20);
}

TEST_CASE("resident memory follows what is kept, not the cap") {
  Journal journal(int64_t{1} << 30);
  for (uint64_t window = 1; window < 500; ++window) {
    REQUIRE(journal.append(Kind::kPiece, Bytes(200'000)));
    journal.drop_before(window, journal.position());
  }
  struct stat status{};
  REQUIRE(::fstat(journal.descriptor(), &status) == 0);
  CHECK(status.st_blocks * 512 < 8 << 20);
}

TEST_CASE("a record that is larger than a segment is read whole") {
  Journal journal(1 << 20);
  REQUIRE(journal.append(Kind::kEnd, Bytes(5)));
  REQUIRE(journal.append(Kind::kBegin, Bytes(200'001)));
  CHECK_FALSE(journal.append(Kind::kBegin, Bytes(1 << 20)));
  CHECK(event_sizes(journal) == std::vector<size_t>{5, 200'001});
}

void run_windows(Journal& journal, PendingErrors& errors, int count, size_t size) {
  for (int window = 0; window < count; ++window) {
    REQUIRE(journal.append(Kind::kPiece, Bytes(size)));
    journal.drop_before(1, journal.position());
    errors.trim();
  }
}

TEST_CASE("the events of a pending error outlast later windows, until its handler has ended") {
  Journal journal(1 << 20);
  PendingErrors errors(journal);
  run_windows(journal, errors, 1, 60'001);
  REQUIRE(errors.note_op({1, 5}, /*exception=*/77));
  errors.add_handled(1, 77);
  CHECK_FALSE(errors.note_op({1, 6}, 77));
  CHECK_FALSE(errors.note_op({/*thread=*/2, 6}, 0));
  run_windows(journal, errors, 100, 60'000);

  const collector::JournalReader reader(Descriptor(::fcntl(journal.descriptor(), F_DUPFD, 0)));
  const auto kept = reader.entries(journal::Log::kEvents, reader.pending_errors().at(0).events);
  REQUIRE(kept.size() == 1);
  CHECK(kept[0].body.size() == 60'001);
  errors.note_op({1, 7}, 0);
  CHECK(journal.held_bytes() == 0);
}

TEST_CASE("errors that the job continues after keep a bounded share, and the first stays") {
  Journal journal(4 << 20);
  PendingErrors errors(journal);
  for (uint32_t frame = 1; frame <= 50; ++frame) {
    run_windows(journal, errors, 2, 120'000);
    errors.add(PendingErrors::Kind::kOp, {1, frame}, "error " + std::to_string(frame) + ".");
    errors.note_step(1);
    CHECK(journal.held_bytes() <= 1 << 20);
  }
  CHECK(errors.any_named_in("RuntimeError: error 1."));
  CHECK(errors.any_named_in("RuntimeError: error 50."));
  CHECK_FALSE(errors.any_named_in("RuntimeError: error 25."));
}

TEST_CASE("misuse of the journal is an internal error") {
  Journal journal(1 << 20);
  CHECK_THROWS_AS(journal.latest_events(), InternalError);
  REQUIRE(journal.reserve(Kind::kPiece, 8, 8, Need::kNormal).size() == 8);
  journal.commit();
  CHECK_THROWS_AS(journal.commit(), InternalError);
  CHECK_THROWS_AS(journal.drop_before(2, journal.position() + 1), InternalError);
  CHECK(event_sizes(journal) == std::vector<size_t>{8});
}

TEST_CASE("a window must be closed before it is dropped or another is opened") {
  Journal journal(1 << 20);
  DeviceQueue queue(journal);
  Windows windows(journal, queue);
  REQUIRE(windows.open(journal::Cut::kStart, 0, 0));
  CHECK_THROWS_AS(windows.open(journal::Cut::kStep, 0, 0), InternalError);
  CHECK_THROWS_AS(windows.drop_before(2), InternalError);
  windows.close();
  REQUIRE(windows.last_completed() == 1);
  REQUIRE(windows.open(journal::Cut::kStep, 1, 1));
  windows.drop_before(2);
  CHECK(journal.latest_events().first_window == 2);
}

TEST_CASE("a copy on a stream that the queue has not numbered is an internal error") {
  Journal journal(1 << 20);
  DeviceQueue queue(journal);
  const Bytes bytes(8);
  for (const uint32_t stream : {0, 1})
    CHECK_THROWS_AS(queue.copy(stream, bytes, Need::kNormal), InternalError);
}

TEST_CASE("a second device fault may be added only after the errors have been cleared") {
  Journal journal(1 << 20);
  PendingErrors errors(journal);
  run_windows(journal, errors, 1, 8);
  const auto add_fault = [&] { errors.add(PendingErrors::Kind::kDeviceFault, {1, 1}, "dead"); };
  add_fault();
  CHECK_THROWS_AS(add_fault(), InternalError);
  errors.clear();
  CHECK_NOTHROW(add_fault());
}

}  // namespace
}  // namespace torchrepro::recorder
