#include "python/native/sample_child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <thread>

#include "base/debug_log.h"
#include "recorder/recorder.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kMostTime(5);
constexpr std::chrono::milliseconds kBetweenLooks(5);

PyObject* answerer = nullptr;

[[noreturn]] void be_child(int question, int answer) {
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  PyOS_AfterFork_Child();
  const bool answered = PyObject_CallFunction(answerer, "ii", question, answer) != nullptr;
  ::_exit(answered ? 0 : 1);
}

// Until it is waited for, its number cannot be given to another process.
bool has_ended(pid_t child) {
  siginfo_t info{};
  return ::waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

void answer_in_child(int question, int answer) {
  pid_t child = 0;
  {
    const py::gil_scoped_acquire held;
    PyOS_BeforeFork();
    child = ::fork();
    if (child == 0) be_child(question, answer);
    PyOS_AfterFork_Parent();
  }
  if (child < 0) return;
  ::setpgid(child, child);
  const auto deadline = Clock::now() + kMostTime;
  while (!has_ended(child) && Clock::now() < deadline) std::this_thread::sleep_for(kBetweenLooks);
  if (!has_ended(child)) debug_log("fetching the samples again has taken too long");
  ::kill(-child, SIGKILL);  // With the programs that it has started.
  // A child that is stuck in the kernel, as on a lost network drive, is not waited for.
  while (!has_ended(child) && Clock::now() < deadline + std::chrono::seconds(1))
    std::this_thread::sleep_for(kBetweenLooks);
  ::waitpid(child, nullptr, WNOHANG);
}

void on_finalize(PyObject* self) {
  if (PyErr_Occurred() == nullptr) return;
  const py::error_scope unwinding;
  Py_XDECREF(PyObject_CallMethod(self, "dropped_during", "O", unwinding.type));
  PyErr_Clear();
}

}  // namespace

void answer_questions_in_child(py::object function) {
  answerer = function.release().ptr();
  recorder::answer_questions_with(answer_in_child);
}

py::object make_drop_listener_type() {
  static std::array<PyType_Slot, 2> slots = {
      {{Py_tp_finalize, reinterpret_cast<void*>(on_finalize)}, {}}};
  static PyType_Spec spec = {"torchrepro._native.DropListener", sizeof(PyObject), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots.data()};
  return py::reinterpret_steal<py::object>(PyType_FromSpec(&spec));
}

}  // namespace torchrepro::python
