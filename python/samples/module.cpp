#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "base/error.h"
#include "base/sandbox/supervisor.h"
#include "python/samples/chunk_scanner.h"
#include "python/samples/description.h"
#include "python/samples/examination.h"

namespace py = pybind11;
using namespace torchrepro;

namespace {

// For a forked child of a failed job, which becomes the supervisor of a child of its own.
void run_isolated(const py::function& work, int answer) {
  SampleResponse stopped;
  std::string& reason = stopped.findings.stop_reason;
  try {
    reason = sandbox::supervise([&] { work(); }, sandbox::detach_from_parent(answer)).stop_reason;
  } catch (const InputError&) {
    reason = "it could not be kept from changing files, which takes ptrace and a temporary folder";
  }
  if (!reason.empty()) python::send_result(answer, stopped);
}

}  // namespace

// What only a failed job or a scan needs, so that a healthy job does not load it.
// torchrepro/_samples.pyi has the types.
PYBIND11_MODULE(_samples, module) {
  module.def("detach_from_parent", [](int kept) { sandbox::detach_from_parent(kept); });
  module.def("run_isolated", &run_isolated);
  module.def("fingerprint_of", &python::fingerprint_of);
  py::class_<SampleRequest>(module, "Question")
      .def(py::init([](int file) { return read_sample_request(read_whole(file)); }))
      .def_property_readonly("batch",
                             [](const SampleRequest& question) { return question.fault.batch; });
  module.def("examine", [](const SampleRequest& question, const py::object& batch, int answer) {
    python::CollatedCheck check(question, batch.attr("source"));
    python::examine_batch(check, batch, answer);
  });
  py::class_<python::ChunkScanner>(module, "ChunkScanner")
      .def(py::init([](std::string_view question, py::object source, size_t batch_size) {
        return std::make_unique<python::ChunkScanner>(read_sample_request(question),
                                                      std::move(source), batch_size);
      }))
      .def("passes", &python::ChunkScanner::passes)
      .def("search", &python::ChunkScanner::search);
}
