#pragma once

#include <seccomp.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <sstream>
#include <vector>

#include "base/error.h"

// Builds seccomp filters with libseccomp, for the rest of base/sandbox/. Every failure throws
// InputError.
namespace torchrepro::sandbox {

// Checks the result of a libseccomp function or of a system call.
inline void require(int result) {
  if (result >= 0) return;
  throw InputError(std::string("cannot confine the replay, and so will not run it: ") +
                   std::strerror(result == -1 ? errno : -result));
}

// Returns the numbers of the system calls with these space-separated names. A call that this
// architecture lacks is left out.
inline std::vector<int> call_numbers(const std::string& names) {
  std::vector<int> numbers;
  std::istringstream words(names);
  for (std::string name; words >> name;) {
    if (const int number = ::seccomp_syscall_resolve_name(name.c_str()); number >= 0)
      numbers.push_back(number);
  }
  return numbers;
}

class Filter {
 public:
  // `otherwise` is the action for any call that no rule matches.
  explicit Filter(uint32_t otherwise) : context_(::seccomp_init(otherwise), ::seccomp_release) {
    require(context_ ? 0 : -ENOMEM);
  }

  template <typename... Conditions>
  void allow(const std::string& names, Conditions... conditions) {
    add(SCMP_ACT_ALLOW, names, conditions...);
  }

  template <typename... Conditions>
  void add(uint32_t action, const std::string& names, Conditions... conditions) {
    for (const int number : call_numbers(names)) add_number(action, number, conditions...);
  }

  template <typename... Conditions>
  void add_number(uint32_t action, int number, Conditions... conditions) {
    require(
        ::seccomp_rule_add(context_.get(), action, number, sizeof...(conditions), conditions...));
  }

  void write_to(int descriptor) { require(::seccomp_export_bpf(context_.get(), descriptor)); }
  void load() { require(::seccomp_load(context_.get())); }

 private:
  std::unique_ptr<void, void (*)(void*)> context_;
};

inline scmp_arg_cmp equal(unsigned argument, uint64_t value) {
  return {argument, SCMP_CMP_EQ, value, 0};
}

inline scmp_arg_cmp masked(unsigned argument, uint64_t mask, uint64_t value) {
  return {argument, SCMP_CMP_MASKED_EQ, mask, value};
}

}  // namespace torchrepro::sandbox
