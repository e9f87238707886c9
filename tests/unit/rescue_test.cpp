#include <cstring>
#include <numeric>

#include "base/error.h"
#include "recorder/collector/rescue/decision.h"
#include "recorder/collector/rescue/gather.h"
#include "tests/unit/catch.h"

using namespace torchrepro;
using namespace torchrepro::collector;
using namespace std::chrono_literals;

namespace {

bool has(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

template <typename Bits>
bool are_finite_bits(std::string_view type, const std::vector<Bits>& elements) {
  return are_finite(*find_element_type(type), std::as_bytes(std::span(elements)));
}

// Checks each value in each place of a tensor whose size is no multiple of a word.
template <typename Bits>
void check_type(std::string_view type, Bits largest, std::initializer_list<Bits> non_finite) {
  INFO(type);
  CHECK(are_finite_bits(type, std::vector<Bits>(11, largest)));
  for (const Bits bad : non_finite) {
    for (size_t place = 0; place < 11; ++place) {
      std::vector<Bits> elements(11, largest);
      elements[place] = bad;
      CHECK_FALSE(are_finite_bits(type, elements));
    }
  }
}

}  // namespace

TEST_CASE("a state that may be inconsistent is refused, cut down or given a caveat") {
  using enum TensorRole;
  struct Row {
    const char* name;
    StepEvidence evidence;
    std::string_view refusal;  // A part of the text, or empty for no refusal.
    bool keeps_optimizer = true;
    bool keeps_scaler = true;
    std::string_view caveat;
  };
  const std::vector<Row> rows = {
      {"nothing has changed", {}},
      {"a weight has changed", {.changed = {{"b", kBuffer}, {"w", kTrained}}}, "changed `w`, so"},
      {"ops are missing", {.lacks_ops = true}, "not recorded"},
      {"an update has begun, and has written nothing", {.may_be_inside_update = true}},
      {"an update with unseen writes has not begun", {.sees_all_updates = false}},
      {"an update with unseen writes has begun",
       {.may_be_inside_update = true, .sees_all_updates = false},
       "optimizer may have been at work"},
      {"the moments have changed",
       {.changed = {{"m", kOptimizer}, {"v", kOptimizer}}},
       "",
       false,
       false,
       "`m` and 1 other tensor"},
      {"the optimizer cannot be described", {.optimizer_problem = "odd"}, "", false, false, "odd"},
      {"the scale has changed", {.changed = {{"scale", kScaler}}}, "", true, false, "GradScaler"},
      {"statistics have changed", {.changed = {{"mean", kStatistics}}}, "", true, true, "Running"},
      {"a buffer has changed", {.changed = {{"queue", kBuffer}}}, "", true, true, "`queue`"},
      {"a frozen weight has changed", {.changed = {{"ema", kFrozen}}}, "", true, true, "`ema`"},
      {"weights were clipped", {.wrote_weights_between_steps = true}, "", true, true, "after the"},
      {"an average at the boundary",
       {.written_at_boundary = {{"ema", kFrozen}}},
       "",
       true,
       true,
       "second time"},
      {"the scaler at the boundary", {.written_at_boundary = {{"scale", kScaler}}}},
      {"the scaler is behind",
       {.awaiting_update = {{"scale", kScaler}}},
       "",
       true,
       true,
       "is missing"},
      {"a weight awaits nothing", {.awaiting_update = {{"w", kTrained}}}},
      {"an illegal address", {.may_have_wild_write = true}, "", true, true, "anywhere"},
  };
  for (const Row& row : rows) {
    INFO(row.name);
    const Soundness found = judge_soundness(row.evidence);
    CHECK(found.refusal.empty() == row.refusal.empty());
    CHECK(has(found.refusal, row.refusal));
    if (!row.refusal.empty()) continue;
    CHECK(found.keeps_optimizer == row.keeps_optimizer);
    CHECK(found.keeps_scaler == row.keeps_scaler);
    REQUIRE(found.caveats.size() == (row.caveat.empty() ? 0 : 1));
    if (!row.caveat.empty()) CHECK(has(found.caveats[0], row.caveat));
  }
}

TEST_CASE("the default rescues after five minutes, into under a quarter of the free disk") {
  using enum RescueMode;
  constexpr int64_t kGigabyte = 1'000'000'000;
  CHECK(has(check_training_time(kAuto, 299s), "under 5 minutes"));
  CHECK(check_training_time(kAuto, 300s).empty());
  CHECK(check_training_time(kAlways, 0s).empty());
  CHECK(check_disk_space(kAuto, 24 * kGigabyte, 100 * kGigabyte).empty());
  CHECK(has(check_disk_space(kAuto, 25 * kGigabyte, 100 * kGigabyte), "a quarter"));
  CHECK(check_disk_space(kAlways, 99 * kGigabyte, 100 * kGigabyte).empty());
  CHECK(has(check_disk_space(kAlways, 100 * kGigabyte - 1, 100 * kGigabyte), "fill the disk"));
  CHECK_THROWS_AS(parse_rescue_mode("yes"), InputError);
}

TEST_CASE("a NaN or an infinity is found in each place, and the largest number is finite") {
  check_type<uint64_t>("float64", 0xffef'ffff'ffff'ffff, {0x7ff0'0000'0000'0000, ~uint64_t{0}});
  check_type<uint32_t>("float32", 0xff7f'ffff, {0x7f80'0000, 0xff80'0000, 0x7fc0'0000});
  check_type<uint16_t>("bfloat16", 0xff7f, {0x7f80, 0xffc0});
  check_type<uint16_t>("float16", 0xfbff, {0x7c00, 0xfe00});
  check_type<uint8_t>("float8_e5m2", 0xfb, {0x7c, 0xff});
  check_type<uint8_t>("float8_e4m3fn", 0xfe, {0x7f, 0xff});
  check_type<uint32_t>("int32", 0xffff'ffff, {});
}

TEST_CASE("a tensor with any strides is gathered in order, within its buffers") {
  const std::vector<int64_t> sizes = {3, 4, 5};
  const std::vector<std::vector<int64_t>> layouts = {
      {20, 5, 1}, {20, 1, 4}, {1, 3, 12}, {100, 20, 2}, {0, 1, 0}};
  std::vector<int32_t> memory(300);
  std::iota(memory.begin(), memory.end(), 0);
  for (const auto& strides : layouts) {
    std::vector<int32_t> expected;
    expected.reserve(60);
    for (int64_t at = 0; at < 60; ++at) {
      expected.push_back(
          memory[7 + at / 20 * strides[0] + at / 5 % 4 * strides[1] + at % 5 * strides[2]]);
    }
    for (const int64_t buffer_size : {4, 28, 100, 4000}) {
      const StateTensor tensor{
          .type = find_element_type("int32"),
          .sizes = sizes,
          .strides = strides,
          .range = {.address = 28, .size = 4 * elements_spanned(sizes, strides)}};
      const auto read = [&](std::span<const MemoryRange> ranges, const ByteSink& sink) {
        for (const MemoryRange& range : ranges) {
          REQUIRE((tensor.range.contains(range) && range.size <= buffer_size));
          sink(std::as_bytes(std::span(memory)).subspan(range.address, range.size));
        }
      };
      std::vector<int32_t> found;
      const auto append = [&](std::span<const std::byte> piece) {
        REQUIRE(std::ssize(piece) <= buffer_size);
        found.resize(found.size() + piece.size() / 4);
        std::memcpy(&found[found.size() - piece.size() / 4], piece.data(), piece.size());
      };
      gather_elements(tensor, read, append, buffer_size);
      CHECK(found == expected);
    }
  }
}

TEST_CASE("a description that is cut short or refused gives a reason") {
  CHECK_THROWS_AS(parse_training_state(""), RescueRefused);
  CHECK_THROWS_AS(parse_training_state("\n{\"files\": ["), RescueRefused);
  CHECK_THROWS_WITH(parse_training_state("\n{\"refusal\": \"too odd\"}"), "too odd");
}
