#include "base/openmp_binding.h"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>
#include <string_view>
#include <vector>

namespace torchrepro {
namespace {

// These are prefixes, since OpenMP 5.1 allows suffixes such as _ALL.
constexpr std::string_view kBindingVariables[] = {"OMP_PROC_BIND",     "OMP_PLACES",
                                                  "GOMP_CPU_AFFINITY", "KMP_AFFINITY",
                                                  "KMP_HW_SUBSET",     "KMP_PLACE_THREADS"};

constinit std::array<const char*, 32> hidden_entries{};
constinit size_t hidden_entry_count = 0;

// One cpu_set_t has room for 1024 CPUs, and the kernel may know more.
using CpuMask = std::array<cpu_set_t, 8>;

bool is_binding_entry(std::string_view entry) {
  return std::ranges::any_of(kBindingVariables,
                             [&](std::string_view name) { return entry.starts_with(name); });
}

bool has_binding_variable() {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (is_binding_entry(*entry)) return true;
  }
  return false;
}

std::set<int> cpus_of_this_thread() {
  CpuMask mask{};
  ::sched_getaffinity(0, sizeof mask, mask.data());
  std::set<int> cpus;
  for (size_t cpu = 0; cpu < 8 * sizeof mask; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.insert(static_cast<int>(cpu));
  }
  return cpus;
}

void set_cpus_of_this_thread(const std::set<int>& cpus) {
  CpuMask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  ::sched_setaffinity(0, sizeof mask, mask.data());
}

// The runtime's places cover the CPUs that the process could use when it started.
void add_cpus_of_openmp_places(std::set<int>& cpus) {
  auto* count_places = reinterpret_cast<int (*)()>(::dlsym(RTLD_DEFAULT, "omp_get_num_places"));
  auto* count_cpus =
      reinterpret_cast<int (*)(int)>(::dlsym(RTLD_DEFAULT, "omp_get_place_num_procs"));
  auto* list_cpus =
      reinterpret_cast<void (*)(int, int*)>(::dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids"));
  if (count_places == nullptr || count_cpus == nullptr || list_cpus == nullptr) return;
  for (int place = 0; place < count_places(); ++place) {
    std::vector<int> of_place(count_cpus(place));
    list_cpus(place, of_place.data());
    cpus.insert(of_place.begin(), of_place.end());
  }
}

}  // namespace

void hide_openmp_binding(char** environment) {
  char** kept = environment;
  for (char** entry = environment; *entry != nullptr; ++entry) {
    if (is_binding_entry(*entry) && hidden_entry_count < hidden_entries.size()) {
      hidden_entries[hidden_entry_count++] = *entry;
    } else {
      *kept++ = *entry;
    }
  }
  *kept = nullptr;
}

std::span<const char* const> hidden_openmp_binding() {
  return std::span(hidden_entries).first(hidden_entry_count);
}

void call_unbound(const std::function<void()>& start_child) {
  const auto bound = cpus_of_this_thread();
  auto unbound = bound;
  // Intel's runtime binds a thread at the thread's first OpenMP call, so an unbound thread must not
  // query the places.
  if (has_binding_variable() && std::ssize(bound) < ::sysconf(_SC_NPROCESSORS_ONLN))
    add_cpus_of_openmp_places(unbound);
  if (unbound == bound) return start_child();
  set_cpus_of_this_thread(unbound);
  try {
    start_child();
  } catch (...) {
    set_cpus_of_this_thread(bound);
    throw;
  }
  set_cpus_of_this_thread(bound);
}

}  // namespace torchrepro
