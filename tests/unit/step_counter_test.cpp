#include "recorder/triggers/step_counter.h"

#include <string>

#include "tests/unit/catch.h"

namespace torchrepro::recorder {
namespace {

// Runs events, and returns them with a bar wherever a step ends. `f` is a forward op that builds a
// graph, `c` one that does not, `b` a backward op and `n` a new batch. A capital letter is that
// optimizer's step, and a digit is an optimizer's step inside the backward pass.
std::string with_ends(std::string_view events) {
  StepCounter counter;
  std::string text;
  const auto note = [&](bool ends) { text += ends ? "|" : ""; };
  for (const char event : events) {
    const bool is_optimizer = event < 'a';
    note(is_optimizer   ? counter.ends_before_optimizer(event)
         : event == 'n' ? counter.begin_next_step()
         : event == 'b' ? counter.ends_before_op(Phase::kBackward, true)
                        : counter.ends_before_op(Phase::kForward, event == 'f'));
    text += event;
    if (is_optimizer) note(counter.ends_after_optimizer(event, /*inside_backward=*/event < 'A'));
  }
  return text;
}

TEST_CASE("a step ends with its last optimizer, once that is known") {
  CHECK(with_ends("fbAcfbAcfbA") == "fbA|cfbA|cfbA|");
  CHECK(with_ends("fbABnfbABn") == "fbAB|nfbAB|n");
  CHECK(with_ends("fbfbAfbfbA") == "fbfbA|fbfbA|");
}

TEST_CASE("ops between two optimizers never make two steps") {
  CHECK(with_ends("fbAcBfbAcBfbAcB") == "fbA|cBfbAcB|fbAcB|");
  CHECK(with_ends("fbAfBfbAfBn") == "fbA|fBfbA|fBn");
}

TEST_CASE("a step ends although an expected optimizer is left out") {
  CHECK(with_ends("fbABfbAcfbAn") == "fbAB|fbAc|fbA|n");
}

TEST_CASE("optimizers inside a backward pass do not end it") {
  CHECK(with_ends("fb1b2bcfb1b2bc") == "fb1b2b|cfb1b2b|c");
}

TEST_CASE("each backward pass that an optimizer follows is a step") {
  CHECK(with_ends("fbAbBfbAbB") == "fbA|bB|fbA|bB|");
}

TEST_CASE("without a backward pass, a step ends when an optimizer runs again") {
  CHECK(with_ends("cABABAB") == "cAB|AB|AB|");
}

}  // namespace
}  // namespace torchrepro::recorder
