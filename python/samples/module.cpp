#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "python/samples/chunk_scanner.h"
#include "python/samples/examination.h"
#include "sandbox/read_only.h"

namespace py = pybind11;
using namespace torchrepro;

// What only a failed job or a scan needs, so that a healthy job does not load it.
// torchrepro/_samples.pyi has the types.
PYBIND11_MODULE(_samples, module) {
  module.def("become_read_only", &sandbox::become_read_only);
  py::class_<SampleQuestion>(module, "Question")
      .def(py::init([](int file) { return read_question(read_whole(file)); }))
      .def_property_readonly("batch",
                             [](const SampleQuestion& question) { return question.fault.batch; });
  module.def("examine", [](const SampleQuestion& question, const py::object& batch, int answer) {
    python::CollatedCheck check(question, batch.attr("source"));
    python::examine_batch(check, batch, answer);
  });
  py::class_<python::ChunkScanner>(module, "ChunkScanner")
      .def(py::init([](std::string_view question, py::object source, size_t batch_size) {
        return std::make_unique<python::ChunkScanner>(read_question(question), std::move(source),
                                                      batch_size);
      }))
      .def("passes", &python::ChunkScanner::passes)
      .def("search", &python::ChunkScanner::search);
}
