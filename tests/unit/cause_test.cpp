#include "formats/cause.h"

#include "base/python_source.h"
#include "tests/unit/catch.h"

namespace torchrepro {
namespace {

TEST_CASE("a stored cause is read back, unless it is damaged or names a missing frame") {
  Capture capture;
  capture.frames.resize(1);
  store_cause(capture, SecondBackward{.carried_by = Place{1, 3, "aten::add"}});
  CHECK(stored_cause_as<SecondBackward>(capture).value().carried_by.value().step == 3);
  CHECK_FALSE(stored_cause_as<Stall>(capture));

  store_cause(capture, SecondBackward{.carried_by = Place{2}});
  CHECK_FALSE(stored_cause(capture));
  for (const std::string& text : {std::string(R"({"kind": "stall"})"),
                                  std::string(R"({"kind": "x"})"), std::string(100'000, '[')}) {
    capture.facts[std::string(facts::kCause)] = text;
    CHECK_FALSE(stored_cause(capture));
  }
}

TEST_CASE("two lines are in one loop only if a loop of their function holds both") {
  const PythonSource source(
      {"for epoch in epochs:", "    for batch in loader:", "        train(batch,", "  rate)",
       "# A comment.", "    def later():", "        wait()", "    save()",
       "while True:", "    serve()"});
  CHECK(source.are_in_one_loop(3, 2));
  CHECK(source.are_in_one_loop(3, 8));
  CHECK(source.are_in_one_loop(10, 10));
  CHECK_FALSE(source.are_in_one_loop(3, 10));
  CHECK_FALSE(source.are_in_one_loop(7, 7));
}

}  // namespace
}  // namespace torchrepro
