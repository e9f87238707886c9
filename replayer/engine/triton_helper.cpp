#include "replayer/engine/triton_helper.h"

#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/debug_log.h"
#include "base/file.h"
#include "formats/kernel_launch.h"
#include "formats/process_end.h"
#include "replayer/engine/kernel.h"

namespace torchrepro {
namespace {

// The current folder is taken off the import path, because it may hold a stranger's files.
constexpr const char* kServeTriton = R"(import sys
sys.path[:] = filter(None, sys.path)
from torchrepro._triton_helper.serving import serve
serve())";
constexpr int kTensorFileInHelper = 3;
constexpr double kSecondsToStartHelper = 30;
constexpr int64_t kStorageAlignment = 4096;

std::string trusted_python;  // Empty while no source is trusted.
double seconds_for_search = 0;
double seconds_left_for_kernels = 0;

struct HelperLink {
  Descriptor socket;  // Closed once the helper has failed.
  Descriptor tensors;
};
HelperLink helper_link;

nlohmann::json exchange_with_helper(const nlohmann::json& request, double seconds) {
  Descriptor socket = std::move(helper_link.socket);
  const auto line = request.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) + '\n';
  std::string answer;
  bool is_alive =
      socket && ::send(socket.get(), line.data(), line.size(), MSG_NOSIGNAL) == std::ssize(line);
  const auto patience = static_cast<int>(std::min(2 * seconds + kSecondsToStartHelper, 2e6) * 1e3);
  while (is_alive && !answer.ends_with('\n')) {
    std::array<char, 4096> piece{};
    pollfd watch{socket.get(), POLLIN, 0};
    const auto size =
        ::poll(&watch, 1, patience) > 0 ? ::read(socket.get(), piece.data(), piece.size()) : 0;
    is_alive = size > 0;
    if (is_alive) answer.append(piece.data(), size);
  }
  if (!is_alive)
    throw replayer::Unavailable(
        "Triton's interpreter did not answer. It needs the packages triton and numpy");
  helper_link.socket = std::move(socket);
  return nlohmann::json::parse(answer);
}

// One request to the helper. The file of tensors gives each storage its real size, and has holes
// where no values are known.
class TritonRequest {
 public:
  TritonRequest(const Capture& capture, const Op& op, replayer::Memory& memory)
      : capture_(capture),
        memory_(memory),
        launch_(launch_of(capture, op).value()),
        tensors_(named_tensors_of(capture, op)) {
    if (!helper_link.socket) throw replayer::Unavailable("Triton's interpreter did not start");
    int64_t file_size = 0;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const auto& view = tensors_[i].view;
      const int64_t size = std::min(launch_.triton.storage_bytes[i], int64_t{1} << 44U);
      if (extent(view).end > size) throw replayer::Unavailable("a tensor exceeds its storage");
      if (storages_.try_emplace(view.storage, Range{file_size, file_size + size}).second)
        file_size += (size / kStorageAlignment + 1) * kStorageAlignment;
    }
    file_size_ = std::max(file_size, kStorageAlignment);
    for (const int64_t size : {int64_t{0}, file_size_})
      checked(::ftruncate(helper_link.tensors.get(), size), "cannot hold the kernel's tensors");
  }

  nlohmann::json send(const char* task, double seconds) {
    nlohmann::json arguments = nlohmann::json::array();
    for (const Value& argument : launch_.triton.arguments)
      arguments.push_back(triton_expression(argument));
    for (const NamedTensor& tensor : tensors_) arguments[tensor.argument] = add_tensor(tensor);
    const TritonKernel& kernel = *triton_kernel_of(capture_, launch_);
    return exchange_with_helper({{"task", task},
                                 {"seconds", seconds},
                                 {"name", kernel.name},
                                 {"source", kernel.source},
                                 {"grid", launch_.triton.grid},
                                 {"arguments", std::move(arguments)},
                                 {"file_size", file_size_},
                                 {"checks_asserts", is_device_assert(device_error_text(capture_))}},
                                seconds);
  }

  // Returns the tensors that the kernel may have written to, as the file now holds them.
  [[nodiscard]] c10::List<at::Tensor> written_tensors() const {
    c10::List<at::Tensor> written;
    for (const auto& [name, view, argument, is_written] : tensors_) {
      if (!is_written) continue;
      const int64_t size = extent(view).size();
      const Blob bytes(size, [start = place_of(view)](int64_t offset, std::span<std::byte> into) {
        read_fully(helper_link.tensors.get(), start + offset, into);
      });
      written.push_back(replayer::host_tensor(bytes, view.dtype, {size / info(view.dtype).size})
                            .as_strided(view.sizes, view.strides)
                            .to(memory_.map(capture_.storages[view.storage].device)));
    }
    return written;
  }

 private:
  [[nodiscard]] int64_t place_of(const View& view) const {
    return storages_.at(view.storage).begin + view.offset * info(view.dtype).size;
  }

  nlohmann::json add_tensor(const NamedTensor& tensor) {
    const View& view = tensor.view;
    const bool has_values = is_known(memory_.certainty(view));
    if (has_values && extent(view).size() > 0) {
      checked(::lseek(helper_link.tensors.get(), place_of(view), SEEK_SET),
              "cannot write a tensor");
      write_fully(helper_link.tensors.get(), memory_.read(byte_view(view.storage, extent(view))));
    }
    return {{"dtype", info(view.dtype).name},
            {"begin", place_of(view)},
            {"end", place_of(view) + extent(view).size()},
            {"storage_begin", storages_.at(view.storage).begin},
            {"storage_end", storages_.at(view.storage).end},
            {"is_known", has_values},
            {"is_written", tensor.is_written}};
  }

  const Capture& capture_;
  replayer::Memory& memory_;
  KernelLaunch launch_;
  std::vector<NamedTensor> tensors_;
  std::map<uint32_t, Range> storages_;  // Where each storage lies in the file.
  int64_t file_size_ = 0;
};

void throw_error_in(const nlohmann::json& answer) {
  if (answer.contains("error")) throw replayer::Unavailable(answer["error"].get<std::string>());
}

}  // namespace

void trust_triton_source(const std::string& python, double seconds) {
  trusted_python = python;
  seconds_for_search = seconds_left_for_kernels = seconds;
}

bool is_triton_source_trusted() { return !trusted_python.empty(); }

bool is_repeatable_triton_launch(const Capture& capture, const Op& op) {
  const auto launch = launch_of(capture, op);
  const TritonKernel* kernel = launch ? triton_kernel_of(capture, *launch) : nullptr;
  return kernel != nullptr && !kernel->source.empty() && !launch->triton.grid.empty() &&
         std::ranges::all_of(launch->triton.arguments, [](const Value& argument) {
           return argument.as<View>() != nullptr || !triton_expression(argument).empty();
         });
}

std::string triton_expression(const Value& argument) {
  if (const auto* expression = argument.as<std::string>()) return *expression;
  if (const auto* flag = argument.as<bool>()) return *flag ? "True" : "False";
  if (const auto* integer = argument.as<int64_t>()) return std::to_string(*integer);
  if (const auto* real = argument.as<double>())
    return std::isfinite(*real) ? nlohmann::json(*real).dump()
                                : fmt::format("float(\"{}\")", *real);
  return argument.as<Value::None>() != nullptr ? "None" : "";
}

namespace replayer {

void start_triton_helper(const Capture& capture) {
  if (!is_triton_source_trusted() || capture.triton_kernels.empty()) return;
  std::array<int, 2> ends{};
  checked(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()),
          "cannot make a socket");
  HelperLink link{Descriptor(ends[0]), memory_file("triton-tensors")};
  const Descriptor helpers_end(ends[1]);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, helpers_end.get(), STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, link.tensors.get(), kTensorFileInHelper);
  const std::array<const char*, 4> words = {trusted_python.c_str(), "-c", kServeTriton, nullptr};
  pid_t helper = 0;
  const int error = ::posix_spawnp(&helper, words[0], &actions, nullptr,
                                   const_cast<char* const*>(words.data()), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error == 0) helper_link = std::move(link);
}

torch::jit::Stack run_triton(const Capture& capture, const Op& op, Memory& memory) {
  if (!memory.knows_inputs_of(op))
    throw Unavailable("the inputs of a Triton kernel were not saved");
  if (seconds_left_for_kernels <= 0) throw Unavailable("Triton's interpreter has used up its time");
  TritonRequest request(capture, op, memory);
  const auto answer = request.send("run", seconds_left_for_kernels);
  seconds_left_for_kernels -= answer.value("seconds", 0.0);
  throw_error_in(answer);
  return {request.written_tensors()};
}

nlohmann::json search_triton(const Capture& capture, const Op& op, Memory& memory, bool shrinks) {
  auto answer =
      TritonRequest(capture, op, memory).send(shrinks ? "shrink" : "search", seconds_for_search);
  throw_error_in(answer);
  return answer;
}

}  // namespace replayer
}  // namespace torchrepro
