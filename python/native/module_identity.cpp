#include "python/native/module_identity.h"

#include <array>
#include <atomic>
#include <unordered_map>
#include <unordered_set>

namespace torchrepro::python {
namespace {

// Counts the watched modules that were freed, by a hash of their addresses. A collision only causes
// a module's path to be looked up again.
std::array<std::atomic<uint32_t>, 8191> frees;

std::atomic<uint32_t>& frees_at(const void* module) {
  return frees[reinterpret_cast<uintptr_t>(module) % frees.size()];
}

// Guarded by the GIL. Never destroyed, since modules may be freed while the process exits.
struct Watched {
  std::unordered_set<const PyObject*> modules;
  std::unordered_map<const PyObject*, const PyObject*> by_weak_reference;
};
Watched* const watched = new Watched;

PyObject* on_free(PyObject* /*self*/, PyObject* reference) {
  if (const auto entry = watched->by_weak_reference.extract(reference)) {
    ++frees_at(entry.mapped());
    watched->modules.erase(entry.mapped());
    Py_DECREF(reference);
  }
  Py_RETURN_NONE;
}

}  // namespace

[[gnu::hot]] uint64_t module_generation(const void* module) {
  return reinterpret_cast<uintptr_t>(static_cast<const PyObject*>(module)->ob_type) / 8 +
         frees_at(module).load(std::memory_order_relaxed) * uint64_t{0x9e3779b1};
}

void watch_for_free(PyObject* module) {
  static PyMethodDef method = {"on_free", on_free, METH_O, nullptr};
  static PyObject* const callback = PyCFunction_New(&method, nullptr);
  if (!watched->modules.insert(module).second) return;
  if (PyObject* reference = PyWeakref_NewRef(module, callback)) {
    watched->by_weak_reference[reference] = module;
  } else {
    PyErr_Clear();
  }
}

}  // namespace torchrepro::python
