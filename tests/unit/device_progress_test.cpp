// Checks what the collector concludes from a journal about how far a device has come.

#include "recorder/collector/memory/device_progress.h"

#include "recorder/journal/record_buffer.h"
#include "tests/unit/catch.h"

namespace torchrepro::collector {
namespace {

// Builds events from a script. A digit is an op on that stream. A capital letter is a completed
// fence and a small letter an incomplete fence, where A and a are on stream 1.
class ScriptedEvents {
 public:
  explicit ScriptedEvents(std::string_view script) {
    using journal::Kind;
    for (const char letter : script) {
      if (std::isdigit(letter) != 0) {
        add(Kind::kBegin, journal::Begin{.op = ++ops_});
        add(Kind::kStream, ops_, static_cast<uint32_t>(letter - '0'));
        add(Kind::kEnd, ops_);
      } else {
        add(Kind::kFence, journal::Fence{std::isupper(letter) != 0 ? journal::kFence : 0,
                                         static_cast<uint32_t>(std::tolower(letter) - 'a' + 1)});
      }
    }
  }

  [[nodiscard]] std::span<const Entry> entries() const { return entries_; }

  // Returns a letter for each op: C if it has completed, m if it may have run, and - otherwise.
  [[nodiscard]] std::string judged_by(const DeviceProgress& progress) const {
    std::string letters;
    for (uint64_t op = 1; op <= ops_; ++op) letters += "Cm-"[static_cast<int>(progress.of(op))];
    return letters;
  }

 private:
  template <typename... Values>
  void add(journal::Kind kind, const Values&... values) {
    recorder::RecordBuffer buffer;
    const auto bytes = buffer.start(values...).bytes();
    entries_.push_back({kind, bodies_.emplace_back(bytes.begin(), bytes.end())});
  }

  uint64_t ops_ = 0;
  std::deque<Bytes> bodies_;
  std::vector<Entry> entries_;
};

TEST_CASE("fences and the faulting op show how far each stream has come") {
  struct Row {
    std::string_view script;
    uint64_t faulting_op;
    std::string_view expected;
  };
  const Row row = GENERATE(values<Row>({
      {"11A11a11", 0, "CCmm--"},
      {"11A111a1", 4, "CCCm--"},
      {"1111", 2, "Cm--"},
      {"1a1A1", 0, "CCm"},        // A later fence shows that the stream has passed the earlier one.
      {"12A12a12", 3, "Cmmm-m"},  // Another stream may have gone on.
      {"12B12ab12", 0, "mCmm--"},
      {"0A0a0", 0, "mmm"},   // An unknown stream has no fences.
      {"11A11", 1, "CCmm"},  // The device has passed the op, so the op did not fault.
      {"11a11", 3, "mm--"},  // The device has not reached the op.
  }));
  CAPTURE(row.script, row.faulting_op);
  const ScriptedEvents events(row.script);
  DeviceProgress progress(events.entries(), /*are_idle=*/false, /*dead_after=*/{});
  progress.note_faulting_op(row.faulting_op);
  CHECK(events.judged_by(progress) == row.expected);
}

TEST_CASE("idle devices have completed every op, and a dead device runs no later op") {
  const ScriptedEvents events("1210");
  CHECK(events.judged_by({events.entries(), /*are_idle=*/true, /*dead_after=*/{}}) == "CCCC");
  CHECK(events.judged_by({events.entries(), /*are_idle=*/false, /*dead_after=*/2}) == "mm--");
}

}  // namespace
}  // namespace torchrepro::collector
