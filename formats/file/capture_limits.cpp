#include "formats/file/capture_limits.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace torchrepro {
namespace {

constexpr int64_t kAlwaysUnpacked = 16 << 20;

struct Setting {
  std::string_view name;
  int64_t Limits::* field;
  bool is_size = false;
};

constexpr Setting kSettings[] = {{"ops", &Limits::ops},
                                 {"rank", &Limits::rank},
                                 {"nesting", &Limits::nesting},
                                 {"trace", &Limits::trace_bytes, true},
                                 {"tensors", &Limits::tensor_bytes, true},
                                 {"expansion", &Limits::expansion},
                                 {"archive", &Limits::archive}};

}  // namespace

void set_limit(Limits& limits, std::string_view setting) {
  const size_t split = setting.find('=');
  const auto* row = std::ranges::find(kSettings, setting.substr(0, split), &Setting::name);
  const auto text = setting.substr(split + 1);
  const auto value = row == std::end(kSettings) || split == std::string_view::npos ? std::nullopt
                     : row->is_size ? parse_size(text)
                                    : parse_integer(text);
  if (!value || *value < 1 || *value > INT64_MAX / 4) {
    throw InputError(
        fmt::format("--limit {} is not a limit. Write it like ops=9000000 or tensors=1T; the names "
                    "are ops, rank, "
                    "nesting, trace, tensors, expansion and archive.",
                    printable(setting)));
  }
  limits.*row->field = *value;
}

int64_t most_unpacked(int64_t packed, int64_t times) {
  int64_t most = 0;
  return __builtin_mul_overflow(packed, times, &most) ? INT64_MAX : std::max(most, kAlwaysUnpacked);
}

std::string over_limit(const std::string& subject, const std::string& unit, uint64_t found,
                       uint64_t limit, std::string_view name) {
  return fmt::format("{} has {} {}, over the limit of {}. If you trust it, pass --limit {}={}",
                     subject, found, unit, limit, name, found);
}

std::string over_expansion(const std::string& subject, int64_t times, std::string_view name) {
  return fmt::format(
      "{} unpacks to over {} times its size. If you trust it, raise that with --limit {}=N",
      subject, times, name);
}

}  // namespace torchrepro
