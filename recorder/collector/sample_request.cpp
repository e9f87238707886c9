#include "recorder/collector/sample_request.h"

#include <sstream>

namespace torchrepro::collector {

std::optional<SampleResponse> request_sample_findings(ProcessLink& link, const Capture& capture,
                                                      const BatchDefect& defect,
                                                      std::chrono::milliseconds shorter_limit) {
  const auto responses = link.ask_python(protocol::Request::Kind::kSamples,
                                         write_sample_request(capture, defect), shorter_limit);
  std::optional<SampleResponse> last;
  std::istringstream lines(responses.value_or(""));
  for (std::string line; std::getline(lines, line);) {
    auto response = from_line<SampleResponse>(line);
    if (!response) continue;
    // A response with a stop reason has no loader, so it can stand alone only if the loader is
    // already known.
    if (response->findings.stop_reason.empty() || (!last && defect.loader != 0)) {
      last = std::move(response);
    } else if (last) {
      last->findings.stop_reason = response->findings.stop_reason;
    }
  }
  return last;
}

void add_findings(Capture& capture, const BatchDefect& defect, SampleResponse response) {
  capture.findings = std::move(response.findings);
  if (defect.kind == BatchDefect::Kind::kLoadError) {
    capture.loaders.push_back(std::move(response.loader));
    capture.findings.loader = capture.loaders.size();
  } else {
    capture.findings.loader = defect.loader;
    capture.findings.op = defect.op;
  }
}

}  // namespace torchrepro::collector
