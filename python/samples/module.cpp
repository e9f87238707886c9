// Defines torchrepro._samples, the extension module that only a failed job or a scan loads.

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

// Runs `work` in a further child, which this forked child of the failed job supervises so that no
// file is changed. If the work had to be stopped, the reason is sent as the response.
void run_isolated(const py::function& work, int response_file) {
  SampleResponse stopped;
  std::string& reason = stopped.findings.stop_reason;
  try {
    reason =
        sandbox::supervise([&] { work(); }, sandbox::detach_from_parent(response_file)).stop_reason;
  } catch (const InputError&) {
    reason = "it could not be kept from changing files, which takes ptrace and a temporary folder";
  }
  if (!reason.empty()) python::send_response(response_file, stopped);
}

}  // namespace

// torchrepro/_samples.pyi has the types.
PYBIND11_MODULE(_samples, module) {
  module.def("detach_from_parent", [](int kept_file) { sandbox::detach_from_parent(kept_file); });
  module.def("run_isolated", &run_isolated);
  module.def("fingerprint_of", &python::fingerprint_of);
  py::class_<SampleRequest>(module, "SampleRequest")
      .def(py::init([](int file) { return read_sample_request(read_whole(file)); }))
      .def_property_readonly("batch",
                             [](const SampleRequest& request) { return request.defect.batch; });
  module.def("examine",
             [](const SampleRequest& request, const py::object& batch, int response_file) {
               python::CollatedCheck check(request, batch.attr("source"));
               python::examine_batch(check, batch, response_file);
             });
  py::class_<python::ChunkScanner>(module, "ChunkScanner")
      .def(py::init([](std::string_view request, py::object source, size_t batch_size) {
        return std::make_unique<python::ChunkScanner>(read_sample_request(request),
                                                      std::move(source), batch_size);
      }))
      .def("passes", &python::ChunkScanner::passes)
      .def("search", &python::ChunkScanner::search);
}
