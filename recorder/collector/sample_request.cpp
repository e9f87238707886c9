#include "recorder/collector/sample_request.h"

#include <sstream>

#include "recorder/journal/collector_protocol.h"

namespace torchrepro::collector {

std::optional<SampleResponse> request_sample_findings(int socket, const Capture& capture,
                                                      const BatchDefect& defect) {
  using protocol::Message;
  const Descriptor request = write_sample_request(capture, defect);
  const Descriptor responses = memory_file("torchrepro-response");
  bool done = false;
  if (!protocol::send_value(socket, protocol::Request{.size = protocol::Request::kSampleRequest}) ||
      !protocol::send(socket, Message::kFile, request.get()) ||
      !protocol::send(socket, Message::kFile, responses.get()) ||
      !protocol::receive_value(socket, done)) {
    return std::nullopt;
  }
  std::optional<SampleResponse> last;
  std::istringstream lines(read_whole(responses.get()));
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
