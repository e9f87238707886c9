#pragma once

#include "replayer/report/json.h"
#include "replayer/report/report.h"

// Renders a Report as JSON, for `replay --json` and the commands whose JSON has parts of a Report.
// JSON has no NaN or inf, so such a value is null, and a key such as "value_text" spells it out.
namespace torchrepro {

Json report_json(const Report& report);

// Each of these returns null if its part is absent.
Json failure_json(const Report& report);
Json divergence_json(const std::optional<DivergenceReport>& divergence);
Json loader_json(const std::optional<LoaderReport>& loader);

Json sample_json(const SampleDescription& sample);
Json loss_json(const LossReport& loss);

}  // namespace torchrepro
