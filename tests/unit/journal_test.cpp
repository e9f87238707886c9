#include "recorder/journal.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "formats/blob.h"
#include "recorder/harvest/journal_reader.h"
#include "tests/unit/catch.h"

namespace torchrepro::recorder {
namespace {

using journal::Kind;

std::vector<size_t> event_sizes(const Journal& journal) {
  const harvest::JournalReader reader(Descriptor(::fcntl(journal.descriptor(), F_DUPFD, 0)));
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

TEST_CASE("a full journal refuses the newest records, the least needed first") {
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

}  // namespace
}  // namespace torchrepro::recorder
