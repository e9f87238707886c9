// Drives the LossJudge and the LossHistory with made-up readings, without a job or a device.

#include "recorder/triggers/loss_judge.h"

#include <fcntl.h>

#include <cmath>

#include "base/assertion.h"
#include "recorder/collector/journal_reader.h"
#include "tests/unit/catch.h"

namespace torchrepro::recorder {
namespace {

using journal::CaptureRequest;

enum class Scaler : uint8_t { kNone, kGradScaler, kCustom };

int requests_raised = 0;

// A job with one window for each event, and a collector that writes each capture at once.
//
//   t, T  A step whose trained loss is finite, or NaN.
//   N     A NaN trained loss that no optimizer follows.
//   e, E  An evaluated loss that is finite, or NaN, and that the job reads as a number.
//   Q, R  A NaN evaluated loss that the job only tests with `isnan`, or replaces.
//   V     A NaN running variance.
//   g, G  A step that GradScaler takes, or skips. A skip halves the scale, which starts at 1.
//   .     The end of the job.
class FakeJob {
 public:
  explicit FakeJob(Scaler scaler = Scaler::kNone, bool is_guarded = false)
      : judge_(journal_, queue_, [] { ++requests_raised; }, is_guarded) {
    REQUIRE(journal_.append(journal::Kind::kPiece, Bytes(1)));
    if (scaler == Scaler::kGradScaler) judge_.note_scaler();
    if (scaler == Scaler::kCustom) judge_.note_own_scaler();
  }

  // Runs the events, ignoring any "!". Returns them with a "!" wherever a capture was requested.
  std::string run(std::string_view events) {
    std::string outcome;
    for (const char event : events) {
      if (event == '!') continue;
      requests_raised = 0;
      event == '.' ? judge_.finish(window_) : run_window(event);
      outcome += event + std::string(requests_raised, '!');
      write_captures();
    }
    return outcome;
  }

  [[nodiscard]] LossJudge& judge() { return judge_; }
  [[nodiscard]] const std::vector<CaptureRequest::Details>& captures() const { return captures_; }

 private:
  using Kind = LossReading::Kind;
  using Handling = LossReading::Handling;

  void run_window(char event) {
    const double value = event < 'a' ? NAN : 1;
    switch (event) {
      case 't':
      case 'T':
        read(Kind::kTrainedLoss, value);
        ++steps_;
        break;
      case 'N': read(Kind::kTrainedLoss, value); break;
      case 'e':
      case 'E': read(Kind::kEvaluatedLoss, value); break;
      case 'Q': read(Kind::kEvaluatedLoss, value, Handling::kTested); break;
      case 'R': read(Kind::kEvaluatedLoss, value, Handling::kReplaced); break;
      case 'V': read(Kind::kStatistics, value); break;
      case 'g':
      case 'G':
        read(Kind::kSkipped, event == 'G' ? 1 : 0);
        read(Kind::kScale, scale_ /= event == 'G' ? 2 : 1);
        ++steps_;
        break;
      default: FAIL("unknown event " << event);
    }
    judge_.note_progress(++window_, steps_);
  }

  void read(Kind kind, double value, Handling handling = Handling::kUsed) {
    judge_.judge({.kind = kind,
                  .value = value,
                  .tensor = {.op = 10 * window_},
                  .window = window_,
                  .first_window = window_ - 1,
                  .step = steps_,
                  .frame = 1,
                  .handling = handling});
  }

  void write_captures() {
    for (CaptureRequest& request : journal_.header().capture_requests) {
      if (request.state != CaptureRequest::State::kRaised) continue;
      captures_.push_back(request.details);
      request.state = CaptureRequest::State::kWritten;
    }
    judge_.free_capture_requests(/*all=*/false);
  }

  Journal journal_{4 << 20};
  DeviceQueue queue_{journal_};
  LossJudge judge_;
  std::vector<CaptureRequest::Details> captures_;
  uint64_t window_ = 1;
  int64_t steps_ = 0;
  double scale_ = 1;
};

struct Story {
  const char* rule;
  std::string_view events;
  Scaler scaler = Scaler::kNone;
  bool is_guarded = false;
};

constexpr Story kStories[] = {
    {"finite losses get no capture", "ttetet."},
    {"a NaN that lasts gets one capture", "tT!TTTTTTTTT."},
    {"after a recovery, one NaN is harmless", "tT!tTt."},
    {"after a recovery, eight NaNs in a row are not", "tT!tTTTTTTTT!T."},
    {"a NaN that the job ends on is captured", "tT!tT.!"},
    {"a job with no optimizer waits in case it has GradScaler", "NNNNNNNN!."},
    {"the NaN guard handles a trained loss itself", "tTT.", Scaler::kNone, true},
    {"the NaN guard leaves a scaled loss to the judge", "TTTTTTTT!", Scaler::kGradScaler, true},
    {"GradScaler may skip seven steps in a row", "tTTTTTTTt.", Scaler::kGradScaler},
    {"two skipped steps at the end are no failure", "tTT.", Scaler::kGradScaler},
    {"three skipped steps at the end are", "tTTT.!", Scaler::kGradScaler},
    {"skips are healthy until the scale is useless", "GGGGGGGGg.", Scaler::kGradScaler},
    {"skips at a useless scale get one capture", "GGGGGGGGG!GG.", Scaler::kGradScaler},
    {"a custom scaler skips by not calling the optimizer", "tNt.", Scaler::kCustom},
    {"a step that a custom scaler took is captured", "tT!t.", Scaler::kCustom},
    {"an evaluation's NaN gets one capture", "eE!EE."},
    {"a second NaN in an evaluation must last", "E!eEeEEEEEEEE!."},
    {"a loss that was tested and left out is harmless", "eQe."},
    {"a loss that was left out does not hide the next", "QE!."},
    {"a replaced loss is harmless", "eRe."},
    {"a NaN in training explains the evaluation's", "T!E."},
    {"a NaN in the statistics explains the evaluation's", "tV!VtE."},
};

TEST_CASE("a sequence of losses gets its captures at the expected moments") {
  for (const auto& [rule, events, scaler, is_guarded] : kStories) {
    INFO(rule);
    CHECK(FakeJob(scaler, is_guarded).run(events) == events);
  }
}

TEST_CASE("a NaN that was held is captured where it first showed") {
  FakeJob job(Scaler::kGradScaler);
  job.run("ttTTTTTTTT");
  REQUIRE(job.captures().size() == 1);
  const auto& capture = job.captures()[0];
  CHECK(capture.subject == CaptureRequest::Subject::kLoss);
  CHECK(capture.window == 3);
  CHECK(capture.tensor.op == 30);
  CHECK(capture.events.first_window == 2);
}

TEST_CASE("a NaN that lasts is new only to a block at another call site") {
  FakeJob job;
  const auto run_block = [&](uint64_t call_site) {
    job.judge().reset(/*is_guarded=*/false);
    job.judge().enter_block(call_site);
    return job.run("T.");
  };
  CHECK(run_block(1) == "T!.");
  CHECK(run_block(1) == "T.");
  CHECK(run_block(2) == "T!.");
}

TEST_CASE("a capture request that would miss its own window is an internal error") {
  FakeJob job;
  CHECK_THROWS_AS(job.judge().judge({.value = NAN, .window = 1, .first_window = 2}), InternalError);
}

struct WrittenLoss {
  journal::Loss loss;
  std::vector<int64_t> samples;
};

// Writes the history into a new journal, and reads it back as the collector does.
std::vector<WrittenLoss> written(const LossHistory& history, int64_t capacity = 64 << 20) {
  Journal journal(capacity);
  history.write_to(journal, nullptr, nullptr);
  const collector::JournalReader reader(Descriptor(::fcntl(journal.descriptor(), F_DUPFD, 0)));
  const auto entries = reader.entries(journal::Log::kEvents);
  REQUIRE(entries.size() == 1);
  std::vector<WrittenLoss> losses;
  for (collector::Cursor in(entries[0].body); !in.rest().empty();) {
    auto& [loss, samples] = losses.emplace_back(WrittenLoss{in.get<journal::Loss>()});
    while (samples.size() < loss.samples) samples.push_back(in.get<int64_t>());
  }
  return losses;
}

TEST_CASE("the history keeps the latest losses in order, with their samples") {
  LossHistory history;
  for (int64_t step = 0; step < 5000; ++step) {
    const BatchSamples batch{step, 1, {2 * step, 2 * step + 1}};
    history.add({.step = step}, &batch);
  }
  const auto losses = written(history);
  REQUIRE(losses.size() == 4096);
  for (int64_t step = 904; const auto& [loss, samples] : losses) {
    REQUIRE(loss.step == step);
    REQUIRE(samples == std::vector<int64_t>{2 * step, 2 * step + 1});
    ++step;
  }
}

TEST_CASE("a small journal gets the samples of only the latest losses") {
  LossHistory history;
  const BatchSamples batch{0, 1, std::vector<int64_t>(1000, 7)};
  for (int64_t step = 0; step < 200; ++step) history.add({.step = step}, &batch);
  const auto losses = written(history, 1 << 20);
  REQUIRE(losses.size() == 200);
  CHECK(losses.front().samples.empty());
  CHECK(losses.back().samples == batch.samples);
}

TEST_CASE("the history divides each loss by the scale of its step") {
  LossHistory history;
  history.add({.value = 3 * 1024}, nullptr);
  history.set_scale(1024);
  history.add({.value = 2 * 512}, nullptr);
  history.set_scale(512);
  history.set_scale(0);
  history.add({.value = 512}, nullptr);
  const auto losses = written(history);
  CHECK(losses.at(0).loss.value == 3);
  CHECK(losses.at(1).loss.value == 2);
  CHECK(losses.at(2).loss.value == 1);
}

TEST_CASE("a learning rate goes to all the losses of its step, and to no earlier loss") {
  LossHistory history;
  for (const int64_t step : {0, 1, 1}) history.add({.step = step, .learning_rate = 1}, nullptr);
  history.set_learning_rate(1, 0.5);
  const auto losses = written(history);
  CHECK(losses.at(0).loss.learning_rate == 1);
  CHECK(losses.at(1).loss.learning_rate == 0.5);
  CHECK(losses.at(2).loss.learning_rate == 0.5);
}

}  // namespace
}  // namespace torchrepro::recorder
