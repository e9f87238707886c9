#include "recorder/collector/sample_request.h"

#include <sstream>

#include "recorder/journal/collector_protocol.h"

namespace torchrepro::collector {

std::optional<SampleResponse> ask_about_samples(int socket, const Capture& capture,
                                                const BatchDefect& fault) {
  using protocol::Message;
  const Descriptor question = write_sample_request(capture, fault);
  const Descriptor answers = memory_file("torchrepro-response");
  bool done = false;
  if (!protocol::send_value(socket, protocol::Request{.size = protocol::Request::kSampleRequest}) ||
      !protocol::send(socket, Message::kFile, question.get()) ||
      !protocol::send(socket, Message::kFile, answers.get()) ||
      !protocol::receive_value(socket, done)) {
    return std::nullopt;
  }
  std::optional<SampleResponse> last;
  std::istringstream lines(read_whole(answers.get()));
  for (std::string line; std::getline(lines, line);) {
    auto answer = from_line<SampleResponse>(line);
    if (!answer) continue;
    // A response with a stop reason has no loader, so it can stand alone only if the loader is
    // already known.
    if (answer->findings.stop_reason.empty() || (!last && fault.loader != 0)) {
      last = std::move(answer);
    } else if (last) {
      last->findings.stop_reason = answer->findings.stop_reason;
    }
  }
  return last;
}

void add_findings(Capture& capture, const BatchDefect& fault, SampleResponse answer) {
  capture.findings = std::move(answer.findings);
  if (fault.kind == BatchDefect::Kind::kLoadError) {
    capture.loaders.push_back(std::move(answer.loader));
    capture.findings.loader = capture.loaders.size();
  } else {
    capture.findings.loader = fault.loader;
    capture.findings.op = fault.op;
  }
}

}  // namespace torchrepro::collector
