#include "python/native/optimizer_history.h"

#include <torch/csrc/autograd/python_variable.h>

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>
#include <vector>

#include "python/native/leaves.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;

// CUDA queues about a thousand launches, and the shortest step has more than four.
constexpr size_t kMostRememberedCalls = 256;

struct PlainValue {
  const PyObject* dict;  // A parameter group, or the state of one parameter.
  py::object key;
  py::object value;

  bool operator==(const PlainValue& other) const {
    return dict == other.dict && key.is(other.key) && value.is(other.value);
  }
};

// Consecutive calls with the same values.
struct Calls {
  int64_t last_step = 0;
  std::vector<PlainValue> values;
  Py_ssize_t states = 0;  // How many parameters had a state.
  Py_ssize_t groups = 0;
  const c10::StorageImpl* first_weight = nullptr;  // Only for comparing: it may have been freed.
};

// The first and the last step in which an optimizer was called.
struct Steps {
  int64_t first = 0;
  int64_t last = 0;

  [[nodiscard]] bool surround(int64_t finished) const {
    return first < finished && finished <= last;
  }
};

struct OptimizerHistory {
  py::object optimizer;  // A weak reference.
  uint64_t order = 0;
  int64_t last_forgotten_step = -1;
  std::deque<Calls> calls;
  // The memory of the first weight at the last two calls.
  std::array<const c10::StorageImpl*, 2> first_weights = {};
  Steps steps;
  int64_t step_count = 0;
  std::deque<int64_t> latest_steps;
};

// The table is never destroyed, because its objects must not be released after Python has ended.
auto& histories = *new std::unordered_map<const PyObject*, OptimizerHistory>;
std::deque<Steps> steps_of_freed_optimizers;

void remember_freed(const OptimizerHistory& history) {
  if (history.steps.first == history.steps.last) return;
  steps_of_freed_optimizers.push_back(history.steps);
  if (steps_of_freed_optimizers.size() > kMostRememberedCalls)
    steps_of_freed_optimizers.pop_front();
}

void add_plain_values(PyObject* dict, std::vector<PlainValue>& values) {
  if (!PyDict_Check(dict)) return;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value) != 0;) {
    if (value == Py_None || PyLong_Check(value) || PyTuple_Check(value) || PyUnicode_Check(value) ||
        PyFloat_Check(value)) {
      values.push_back({dict, py::reinterpret_borrow<py::object>(key),
                        py::reinterpret_borrow<py::object>(value)});
    }
  }
}

const c10::StorageImpl* storage_of_first_weight(PyObject* group) {
  static PyObject* const weights_name = PyUnicode_InternFromString("params");
  PyObject* weights = PyDict_Check(group) ? PyDict_GetItem(group, weights_name) : nullptr;
  if (weights == nullptr || !is_sequence(weights) || items_of(weights).empty()) return nullptr;
  PyObject* first = items_of(weights).front();
  if (!THPVariable_CheckExact(first) || !THPVariable_Unpack(first).has_storage()) return nullptr;
  return THPVariable_Unpack(first).storage().unsafeGetStorageImpl();
}

void read_plain_values(PyObject* optimizer, Calls& calls) {
  auto& values = calls.values;
  static PyObject* const groups_name = PyUnicode_InternFromString("param_groups");
  static PyObject* const state_name = PyUnicode_InternFromString("state");
  const auto groups = py::reinterpret_steal<py::object>(PyObject_GetAttr(optimizer, groups_name));
  if (groups && is_sequence(groups)) {
    for (PyObject* group : items_of(groups)) add_plain_values(group, values);
    calls.groups = std::ssize(items_of(groups));
    if (calls.groups > 0) calls.first_weight = storage_of_first_weight(items_of(groups).front());
  }
  PyErr_Clear();
  const auto state = py::reinterpret_steal<py::object>(PyObject_GetAttr(optimizer, state_name));
  PyErr_Clear();
  if (!state || !PyDict_Check(state.ptr())) return;
  calls.states = PyDict_Size(state.ptr());
  add_plain_values(state.ptr(), values);
  PyObject* of_parameter = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(state.ptr(), &at, nullptr, &of_parameter) != 0;)
    add_plain_values(of_parameter, values);
}

// Returns the optimizer's history, or null if the optimizer allows no weak reference.
OptimizerHistory* history_of(PyObject* optimizer) {
  static uint64_t count = 0;
  static size_t sweep_at = 16;
  auto weak = py::reinterpret_steal<py::object>(PyWeakref_NewRef(optimizer, nullptr));
  PyErr_Clear();
  if (!weak) return nullptr;
  if (histories.size() >= sweep_at) {
    std::erase_if(histories, [](const auto& one) {
      const bool is_freed = one.second.optimizer().is_none();
      if (is_freed) remember_freed(one.second);
      return is_freed;
    });
    sweep_at = 2 * histories.size() + 16;
  }
  // Python gives an object one weak reference, so another one means a new optimizer at this
  // address.
  OptimizerHistory& history = histories[optimizer];
  if (!history.optimizer.is(weak)) {
    remember_freed(history);
    history = {std::move(weak), ++count};
  }
  return &history;
}

void note_step(OptimizerHistory& history, int64_t step) {
  auto& latest = history.latest_steps;
  if (!latest.empty() && latest.back() == step) return;
  history.steps = {latest.empty() ? step : history.steps.first, step};
  ++history.step_count;
  latest.push_back(step);
  if (latest.size() > kMostRememberedCalls) latest.pop_front();
}

}  // namespace

void note_optimizer_values(PyObject* optimizer, int64_t finished) {
  // Reading an attribute may run Python code, and with it another thread's optimizer. So the values
  // are read before the history is touched.
  Calls latest{finished};
  latest.values.reserve(16);
  read_plain_values(optimizer, latest);
  OptimizerHistory* history = history_of(optimizer);
  if (history == nullptr) return;
  auto& calls = history->calls;
  if (!calls.empty() && finished < calls.back().last_step) {  // A new recording has begun.
    *history = {history->optimizer, history->order};
  }
  note_step(*history, finished);
  history->first_weights = {history->first_weights[1], latest.first_weight};
  if (!calls.empty() && calls.back().values == latest.values &&
      calls.back().states == latest.states && calls.back().groups == latest.groups) {
    calls.back().last_step = finished;
    return;
  }
  calls.push_back(std::move(latest));
  if (calls.size() <= kMostRememberedCalls) return;
  history->last_forgotten_step = calls.front().last_step;
  calls.pop_front();
}

py::list used_optimizers() {
  std::map<uint64_t, py::object> ordered;
  for (const auto& [address, history] : histories) ordered[history.order] = history.optimizer();
  py::list living;
  for (const auto& [order, optimizer] : ordered) {
    if (!optimizer.is_none()) living.append(optimizer);
  }
  return living;
}

py::object optimizer_values_at(py::handle optimizer, int64_t finished) {
  const OptimizerHistory* history = history_of(optimizer.ptr());
  if (history == nullptr) return py::none();
  if (finished <= history->last_forgotten_step) throw py::index_error();
  const auto found = std::ranges::lower_bound(history->calls, finished, {}, &Calls::last_step);
  if (found == history->calls.end()) return py::none();
  py::list values;
  for (const auto& [dict, key, value] : found->values)
    values.append(py::make_tuple(reinterpret_cast<uintptr_t>(dict), key, value));
  return py::make_tuple(values, found->states, found->groups);
}

int64_t optimizer_steps_before(py::handle optimizer, int64_t finished) {
  const OptimizerHistory* history = history_of(optimizer.ptr());
  if (history == nullptr) return 0;
  const auto& latest = history->latest_steps;
  return history->step_count - (latest.end() - std::ranges::lower_bound(latest, finished));
}

// An optimizer that gives its weights new memory in each step swaps nothing.
bool has_swapped_weights(py::handle optimizer) {
  Calls now;
  read_plain_values(optimizer.ptr(), now);
  const OptimizerHistory* history = history_of(optimizer.ptr());
  if (history == nullptr) return false;
  const auto [before_last, last] = history->first_weights;
  return last != nullptr && last == before_last && last != now.first_weight;
}

bool has_freed_optimizer_in_use_at(int64_t finished) {
  const auto surround = [&](const Steps& steps) { return steps.surround(finished); };
  return std::ranges::any_of(steps_of_freed_optimizers, surround) ||
         std::ranges::any_of(histories, [&](const auto& one) {
           return one.second.optimizer().is_none() && surround(one.second.steps);
         });
}

}  // namespace torchrepro::python
