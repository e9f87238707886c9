#include "python/native/module_index.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <vector>

#include "python/native/module_identity.h"
#include "python/native/utf8.h"

namespace torchrepro::python {
namespace {

constexpr size_t kSmallModel = 32;
constexpr size_t kMaxIndexes = 64;
constexpr size_t kFirstSearches = 8;

// Returns a borrowed reference to the dict of a module's children, or null.
PyObject* children_of(PyObject* module) {
  PyObject* attributes = PyObject_GenericGetDict(module, nullptr);
  if (attributes == nullptr) {
    PyErr_Clear();
    return nullptr;
  }
  PyObject* children = PyDict_GetItemString(attributes, "_modules");
  Py_DECREF(attributes);
  return children != nullptr && PyDict_Check(children) ? children : nullptr;
}

// Remembers the parent and the name that each module of a model had at the last search. The modules
// may have been freed since, so the stored pointers are compared but never dereferenced.
class Index {
 public:
  explicit Index(uint64_t generation) : generation_(generation) {}

  [[nodiscard]] uint64_t generation() const { return generation_; }
  [[nodiscard]] size_t size() const { return places_.size(); }

  // Returns the path of `wanted`. A miss may mean that the model has changed, but repeated searches
  // are rationed so that a miss costs on average no more than searching a small model.
  std::optional<std::string> find(PyObject* root, PyObject* wanted) {
    if (auto path = look_up(root, wanted)) return path;
    if (searches_ >= kFirstSearches && ++misses_ * kSmallModel < size()) return std::nullopt;
    search(root);
    return look_up(root, wanted);
  }

 private:
  struct Place {
    const PyObject* parent;
    std::string name;
  };

  void search(PyObject* root) {
    ++searches_;
    misses_ = 0;
    places_.clear();
    std::vector<PyObject*> queue = {root};
    for (size_t next = 0; next < queue.size(); ++next) {
      PyObject* children = children_of(queue[next]);
      PyObject* name = nullptr;
      PyObject* child = nullptr;
      for (Py_ssize_t at = 0;
           children != nullptr && PyDict_Next(children, &at, &name, &child) != 0;) {
        if (PyUnicode_Check(name) && child != Py_None && child != root &&
            places_.try_emplace(child, Place{queue[next], utf8_of(name)}).second) {
          queue.push_back(child);
        }
      }
    }
  }

  // Returns the remembered path, after checking that it still leads from `root` to `wanted`.
  std::optional<std::string> look_up(PyObject* root, PyObject* wanted) const {
    std::vector<const std::string*> names;
    for (const PyObject* module = wanted; module != root;) {
      const auto place = places_.find(module);
      if (place == places_.end()) return std::nullopt;
      names.push_back(&place->second.name);
      module = place->second.parent;
    }
    std::string path;
    PyObject* module = root;
    for (const std::string* name : std::views::reverse(names)) {
      PyObject* children = children_of(module);
      module = children != nullptr ? PyDict_GetItemString(children, name->c_str()) : nullptr;
      if (module == nullptr) return std::nullopt;
      path.append(".").append(*name);
    }
    return module == wanted ? std::optional(path) : std::nullopt;
  }

  uint64_t generation_;
  std::unordered_map<const PyObject*, Place> places_;
  size_t searches_ = 0;
  size_t misses_ = 0;
};

}  // namespace

std::optional<std::string> path_within(PyObject* root, PyObject* wanted) {
  static auto& indexes = *new std::unordered_map<const PyObject*, Index>;
  const auto known = indexes.find(root);
  if (known != indexes.end() && known->second.generation() == module_generation(root))
    return known->second.find(root, wanted);

  Index index(module_generation(root));
  auto path = index.find(root, wanted);
  if (index.size() <= kSmallModel) return path;
  if (indexes.size() == kMaxIndexes) {
    indexes.erase(
        std::ranges::min_element(indexes, {}, [](const auto& one) { return one.second.size(); }));
  }
  watch_for_free(root);
  indexes.insert_or_assign(root, std::move(index));
  return path;
}

}  // namespace torchrepro::python
