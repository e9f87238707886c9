// Custom ops that the tests load into jobs and replays. `arm` and `fire` model a library bug that
// takes two calls to show. The other ops crash, or try what a replay's sandbox forbids.
#include <ATen/core/Tensor.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <torch/library.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <thread>

namespace {

int64_t armed_rows = 0;

at::Tensor arm(const at::Tensor& input) {
  armed_rows = input.size(0);
  return input.clone();
}

at::Tensor fire(const at::Tensor& input) {
  TORCH_CHECK(armed_rows < 3 || input.size(0) != armed_rows, "a stale workspace was used");
  return input.clone();
}

// Tries to open a socket, write the file at `path` and execute that file. The error that it always
// raises says which attempts were allowed.
at::Tensor reach_out(const at::Tensor& /*input*/, const std::string& path) {
  const auto outcome = [](int64_t result) {
    return result < 0 && errno == EPERM ? "refused" : "allowed";
  };
  const char* const none[] = {nullptr};
  const auto* socket = outcome(::socket(AF_UNIX, SOCK_STREAM, 0));
  const auto* write = outcome(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  // The file is not a program, so nothing starts even where execv is allowed.
  const auto* exec = outcome(::execv(path.c_str(), const_cast<char* const*>(none)));
  TORCH_CHECK(false, "socket ", socket, ", write ", write, ", exec ", exec);
}

at::Tensor crash(const at::Tensor& input) {
  std::raise(SIGSEGV);
  return input;
}

// Ends the process as NCCL's watchdog does.
void throw_on_a_thread(const at::Tensor& /*input*/, const std::string& message) {
  std::thread([&] { throw std::runtime_error(message); }).join();
}

TORCH_LIBRARY(faulty, library) {
  const auto define = [&](const char* schema, auto kernel) {
    library.def(schema, torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, kernel));
  };
  define("arm(Tensor input) -> Tensor", arm);
  define("fire(Tensor input) -> Tensor", fire);
  define("reach_out(Tensor input, str path) -> Tensor", reach_out);
  define("crash(Tensor input) -> Tensor", crash);
  define("throw_on_a_thread(Tensor input, str message) -> ()", throw_on_a_thread);
}

}  // namespace
