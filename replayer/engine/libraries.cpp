#include "replayer/engine/libraries.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "pytorch/ops/names.h"

namespace torchrepro {
namespace {

std::set<std::string> loaded_ops;

std::set<std::string> defined_ops() {
  std::set<std::string> names;
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    if (dispatcher.findSchema(name)) names.insert(c10::toString(name));
  }
  return names;
}

}  // namespace

void load_libraries(const std::vector<std::string>& paths) {
  if (paths.empty()) return;
  const auto before = defined_ops();
  for (const auto& path : paths) {
    if (::dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_GLOBAL) == nullptr) {
      throw InputError(fmt::format("cannot load {}", printable(::dlerror())));
    }
  }
  for (const auto& name : defined_ops()) {
    // A library may depend on parts of torch, such as libtorch_cuda, whose ops are not custom ops.
    if (!before.contains(name) && !ops::is_built_in(name)) loaded_ops.insert(name);
  }
}

bool was_loaded(const Operator& op) { return loaded_ops.contains(full_name(op)); }

}  // namespace torchrepro
