#include "replayer/report/report_parts.h"

namespace torchrepro {

std::optional<CauseReport> report_cause(const Capture& capture) {
  auto cause = stored_cause(capture);
  if (!cause) return std::nullopt;
  auto members = cause_to_json(*cause);
  CauseReport report{std::move(*cause)};
  for_each_place(members, [&](const nlohmann::json& place) {
    const auto frame = place.at("frame").get<uint32_t>();
    auto& located = report.places[frame] = {.own = user_location(capture, frame),
                                            .module = module_of(capture, Op{.frame = frame})};
    if (frame != 0 && capture.frames[frame - 1].installed)
      located.innermost = location_of(capture, capture.frames[frame - 1]);
  });
  return report;
}

}  // namespace torchrepro
