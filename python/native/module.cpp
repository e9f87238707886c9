#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "python/native/batches.h"
#include "python/native/source_lines.h"
#include "recorder/recorder.h"

namespace py = pybind11;
namespace recorder = torchrepro::recorder;

namespace {

// An error of ours must not come out of the job's DataLoader.
template <typename Result, typename... Args>
auto guarded(Result (*function)(Args...)) {
  return [function](Args... arguments) {
    try {
      return function(arguments...);
    } catch (const std::exception& error) {
      recorder::give_up(error);
      return Result();
    }
  };
}

}  // namespace

// torchrepro/_native.pyi has the types. Texts come as bytes, since a str may not encode.
PYBIND11_MODULE(_native, module) {
  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  module.def("start", [](const std::map<std::string, std::string>& facts) {
    recorder::start(facts, torchrepro::python::frame_source());
  });
  module.def("finish", &recorder::finish);
  module.def(
      "fail",
      [](const std::string& reported, const std::string& traceback, const std::string& causes) {
        recorder::fail({reported, traceback, causes});
      },
      WithoutGil());
  module.def("begin_optimizer", &recorder::begin_optimizer);
  module.def("end_optimizer", &recorder::end_optimizer);
  module.def("pause", &recorder::pause);
  module.def("resume", &recorder::resume);
  module.def("begin_batch", &recorder::begin_batch);
  module.def("find_rows", guarded(torchrepro::python::find_rows));
  module.def("label_batch", guarded(torchrepro::python::label_batch));
}
