#include "recorder/snapshots/model_sizes.h"

#include <initializer_list>

#include "tests/unit/catch.h"

namespace torchrepro::recorder {
namespace {

struct Weight {
  int64_t bytes;
  ModelSize size;
};

// A job in which a small model has at most 100 bytes of weights.
struct Job {
  void evaluate(std::initializer_list<Weight*> weights, int windows = 1) {
    for (int window = 0; window < windows; ++window) {
      for (Weight* weight : weights) models.note_read(weight->size, weight->bytes);
      models.begin_window(100);
    }
  }

  void train(std::initializer_list<Weight*> weights) {
    models.note_optimizer();
    evaluate(weights);
  }

  [[nodiscard]] bool is_large(const Weight& weight) const { return models.is_large(weight.size); }

  ModelSizes models;
  Weight head{40};
  Weight body{61};
};

TEST_CASE("a model is large once one window's weights exceed the limit") {
  Job job;
  job.train({&job.head, &job.body});
  CHECK(job.is_large(job.head));
  Weight other{100};
  job.train({&other});
  CHECK_FALSE(job.is_large(other));
  CHECK(job.is_large(job.head));
}

TEST_CASE("a large model becomes small when the limit grows") {
  Job job;
  job.train({&job.head, &job.body});
  job.models.begin_window(101);
  CHECK_FALSE(job.is_large(job.head));
}

TEST_CASE("a part of a large model is small only once it has run alone for long") {
  Job job;
  job.train({&job.head, &job.body});
  job.evaluate({&job.head}, ModelSizes::kWindowsToChange - 1);
  CHECK(job.is_large(job.head));
  job.evaluate({&job.head});
  CHECK_FALSE(job.is_large(job.head));
}

TEST_CASE("a model that trains alone stays small between such steps") {
  Job job;
  for (int round = 0; round < 2 * ModelSizes::kWindowsToChange; ++round) {
    job.train({&job.head});
    job.train({&job.head, &job.body});
    CHECK_FALSE(job.is_large(job.head));
    CHECK(job.is_large(job.body));
  }
  job.evaluate({&job.head, &job.body}, ModelSizes::kWindowsToChange);
  CHECK(job.is_large(job.head));
  job.train({&job.head});
  CHECK_FALSE(job.is_large(job.head));
}

}  // namespace
}  // namespace torchrepro::recorder
