#include "replayer/python_runner/script_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "base/text.h"
#include "replayer/python_runner/snapshot_values.h"

namespace torchrepro::python_runner {
namespace {

// A variable must not get one of these names, because Python, C++ or the rest of the script uses
// them.
constexpr std::string_view kReserved[] = {"from", "lambda", "in",      "is",    "not",  "and",
                                          "or",   "torch",  "at",      "F",     "main", "new",
                                          "int",  "float",  "default", "device"};

// Walks a case's ops in order, and gives each tensor a variable. Tensors that share a storage in
// the case are written as views of one variable, so they also alias in the script.
class Writer {
 public:
  Writer(const Capture& capture, const Failed& failure, const std::string& device_type,
         const Language& language)
      : capture_(capture),
        failure_(failure),
        language_(language),
        device_type_(device_type == "cpu" ? "" : device_type),
        all_on_host_(uses_only_cpu(capture)),
        storage_sizes_(capture.storages.size()) {
    for (const auto& op : capture.ops) {
      for_each_view_in_op(op, [&](const View& view) {
        storage_sizes_[view.storage] = std::max(storage_sizes_[view.storage], extent(view).end);
      });
    }
  }

  std::vector<std::string> write() && {
    for (const auto& op : capture_.ops) {
      if (!may_be_exported(operator_of(capture_, op))) continue;
      write_inputs(op);
      write_call(op, /*keeps_result=*/false);
    }
    return std::move(lines_);
  }

  Functions write_functions(const std::vector<OutputId>& wanted) && {
    std::set<uint32_t> made;
    std::map<uint32_t, const Op*> last_reader;
    for (const auto& op : capture_.ops) {
      write_inputs(op);
      for_each_view(op.arguments, [&](const View& view) {
        if (!made.contains(view.storage)) memory(view, "values");
      });
      for_each_read(capture_, op, [&](const View& view) { last_reader[view.storage] = &op; });
      for_each_view(op.results, [&](const View& view) { made.insert(view.storage); });
    }
    Functions functions{std::exchange(lines_, {})};
    for (const auto& named : named_) functions.parameters.push_back(named.name);
    for (const auto& op : capture_.ops) {
      bool is_read = false;
      for_each_view(op.results,
                    [&](const View& view) { is_read |= last_reader[view.storage] > &op; });
      const auto name = write_call(op, /*keeps_result=*/true);
      if (!is_read && wanted.empty()) functions.results.push_back(name);
      for (const OutputId& output : wanted) {
        if (&capture_.ops.at(output.op) == &op) functions.results.push_back(name_of(output, name));
      }
    }
    functions.ops = std::move(lines_);
    return functions;
  }

 private:
  struct Named {
    View view;
    std::string name;
  };

  // Returns the expression for one output. `result` is the variable that holds the op's results.
  std::string name_of(const OutputId& output, const std::string& result) {
    const Op& op = capture_.ops[output.op];
    if (output.in_argument) {
      const Value& argument = op.arguments.at(output.slot);
      const Value& value =
          output.item ? std::get<Value::List>(argument.data).at(*output.item) : argument;
      return tensor(std::get<View>(value.data), "output");
    }
    const bool is_only = signature_of(capture_, op).result_is_list.size() == 1;
    const auto name = is_only ? result : language_.result(result, output.slot);
    return output.item ? fmt::format("{}[{}]", name, *output.item) : name;
  }

  // Returns the device on which the script makes a tensor. If the case has only CPU tensors, all of
  // them go to the script's device. Otherwise the CPU tensors stay on the CPU.
  [[nodiscard]] std::string device_for(const Device& recorded) const {
    return recorded.is_cpu() && !all_on_host_ ? "" : device_type_;
  }

  std::string unused_name(std::string name) {
    if (name == "self") name = "input";
    if (std::ranges::count(kReserved, name) > 0) name += '_';
    const int uses = ++uses_[name];
    return uses == 1 ? name : fmt::format("{}_{}", name, uses);
  }

  std::string define(const View& view, const std::string& name, const std::string& value) {
    named_.push_back({view, unused_name(name)});
    lines_.push_back(language_.assign(named_.back().name, value));
    return named_.back().name;
  }

  // Returns the first variable that was defined in this storage, or null.
  [[nodiscard]] const Named* base_of(uint32_t storage) const {
    const auto found =
        std::ranges::find(named_, storage, [](const Named& named) { return named.view.storage; });
    return found == named_.end() ? nullptr : &*found;
  }

  // Returns true if the view covers its whole storage, and no variable uses that storage yet.
  [[nodiscard]] bool can_own_storage(const View& view) const {
    return base_of(view.storage) == nullptr && view.offset == 0 && is_contiguous(view) &&
           extent(view).end == storage_sizes_[view.storage];
  }

  // Returns the variable for the view, and defines it on first use. The variable does not have the
  // view's lazy conjugation or negation.
  std::string memory(View view, const std::string& name) {
    view.conjugate = view.negative = false;
    if (const auto found = std::ranges::find(named_, view, &Named::view); found != named_.end())
      return found->name;
    const auto device = device_for(capture_.storages[view.storage].device);
    if (can_own_storage(view))
      return define(view, name, language_.filled(0, view.dtype, view.sizes, device));
    if (base_of(view.storage) == nullptr) {
      const int64_t item = info(view.dtype).size;
      const Shape sizes = {(storage_sizes_[view.storage] + item - 1) / item};
      define(contiguous_view(view.storage, view.dtype, sizes), "memory",
             language_.filled(0, view.dtype, sizes, device));
    }
    const Named base = *base_of(view.storage);
    return define(view, name,
                  base.view.dtype == view.dtype ? language_.strided(base.name, view)
                                                : language_.reinterpreted(base.name, view));
  }

  // Writes the statements that put the snapshot's values into its view. With `by_value`, a fill is
  // written as a literal too.
  void load(const Snapshot& snapshot, const std::string& name, bool by_value) {
    View view = snapshot.view;
    view.conjugate = view.negative = false;
    const auto device = device_for(capture_.storages[view.storage].device);
    const auto fill = fill_of(snapshot);
    std::string values;
    if (fill && !by_value) {
      values = language_.filled(*fill, view.dtype, view.sizes, device);
    } else if (const auto from_file = language_.stored(snapshot, device)) {
      values = *from_file;
    } else {
      const Bytes bytes = elements_of(snapshot);
      std::vector<Element> elements;
      for (size_t at = 0; at < bytes.size(); at += info(view.dtype).size) {
        elements.push_back(read_element(view.dtype, std::span(bytes).subspan(at)));
      }
      values = language_.literal(elements, view.dtype, view.sizes, device);
    }
    if (can_own_storage(view)) return void(define(view, name, values));
    const bool zero_already = fill == 0 && base_of(view.storage) == nullptr;
    const auto tensor = memory(view, name);
    if (!zero_already)
      lines_.push_back(language_.discard(fmt::format("{}.copy_({})", tensor, values)));
  }

  std::string tensor(const View& view, const std::string& name) {
    auto text = memory(view, name);
    if (view.conjugate) text += ".conj()";
    return view.negative ? language_.negated(text) : text;
  }

  std::string expression(const Value& value, const Signature::Argument& argument) {
    if (const auto* view = value.as<View>()) return tensor(*view, argument.name);
    std::vector<std::string> parts;
    if (const auto* sparse = value.as<Sparse>()) {
      for (const auto& part : sparse->parts) parts.push_back(tensor(part, argument.name));
      return language_.sparse(*sparse, parts);
    }
    if (const auto* list = value.as<Value::List>()) {
      for (const auto& item : *list) parts.push_back(expression(item, argument));
      return language_.list(parts, argument);
    }
    const auto* device = value.as<Device>();
    return language_.constant(value, argument, device != nullptr ? device_for(*device) : "");
  }

  void write_settings(const Op& op) {
    // The settings of cuDNN and cuBLAS have no effect on the CPU, so a CPU script leaves them out.
    constexpr Settings kCpuSettings =
        kDeterministic | kMkldnnEnabled | kTf32CpuMatmul | kBf16CpuMatmul;
    const unsigned changed =
        (op.settings ^ settings_) & (device_type_.empty() ? kCpuSettings : ~0U);
    for (unsigned bit = kDeterministic; bit <= changed; bit <<= 1U) {
      if ((changed & bit) == 0) continue;
      auto statement = language_.set(static_cast<Settings>(bit), op.settings);
      if (lines_.empty() || lines_.back() != statement) lines_.push_back(std::move(statement));
    }
    settings_ = op.settings;
    if (std::exchange(default_dtype_, op.default_dtype) != op.default_dtype) {
      lines_.push_back(language_.set_default_dtype(op.default_dtype));
    }
  }

  void name_results(const Value& value, const std::string& text) {
    if (const auto* view = value.as<View>()) named_.push_back({*view, text});
    if (const auto* list = value.as<Value::List>()) {
      for (size_t i = 0; i < list->size(); ++i)
        name_results((*list)[i], fmt::format("{}[{}]", text, i));
    }
  }

  void write_inputs(const Op& op) {
    write_settings(op);
    const Signature signature = signature_of(capture_, op);
    for (const auto& snapshot : op.snapshots) {
      std::string name = "values";
      for (const auto& argument : signature.arguments) {
        for_each_view(argument.value, [&](const View& view) {
          if (without_repeats(view) == snapshot.view) name = argument.name;
        });
      }
      // A tool that traces the script sees a composite op's tensors only if they are made from
      // literals, so a single element is written as a literal even if it is 0 or 1.
      load(snapshot, name,
           is_composite(operator_of(capture_, op)) && element_count(snapshot.view.sizes) == 1);
    }
  }

  // Writes the call. Returns the variable that holds its result, or "" if the result is discarded.
  std::string write_call(const Op& op, bool keeps_result) {
    const Signature signature = signature_of(capture_, op);
    std::vector<std::string> arguments;
    arguments.reserve(signature.arguments.size());
    for (const auto& argument : signature.arguments)
      arguments.push_back(expression(argument.value, argument));
    const auto call = language_.call(operator_of(capture_, op), signature, arguments);
    const bool watched = op.watch.kind != Watch::Kind::kNone && failure_.non_finite;
    std::vector<std::string> results;
    std::string name;
    if (!keeps_result && op.results.empty() && (!watched || op.watch.in_argument)) {
      lines_.push_back(language_.discard(call));
    } else {
      name = unused_name("result");
      lines_.push_back(language_.assign(name, call));
      const size_t count = signature.result_is_list.size();
      for (size_t i = 0; i < count; ++i)
        results.push_back(count == 1 ? name : language_.result(name, i));
    }
    for (size_t i = 0; i < std::min(op.results.size(), results.size()); ++i)
      name_results(op.results[i], results[i]);
    if (watched) write_watch(op, signature, results);
    return name;
  }

  // Writes the assertion that the op's watched output is finite.
  void write_watch(const Op& op, const Signature& signature,
                   const std::vector<std::string>& results) {
    // If the op produced a NaN, the script rejects only NaNs: an inf may be intended, as in a mask.
    const bool nan_only =
        op.watch.kind == Watch::Kind::kMakes && std::isnan(failure_.non_finite->value);
    const auto require = [&](const std::string& values) {
      return language_.require_finite(values, nan_only, string_literal(failure_.message));
    };
    const size_t slot = op.watch.slot;
    if (op.watch.in_argument) {
      for_each_view(op.arguments[slot],
                    [&](const View& view) { lines_.push_back(require(tensor(view, "output"))); });
    } else if (signature.result_is_list.at(slot)) {
      lines_.push_back(language_.for_each("item", results[slot], require("item")));
    } else {
      lines_.push_back(require(results[slot]));
    }
  }

  const Capture& capture_;
  const Failed& failure_;
  const Language& language_;
  std::string device_type_;  // Empty for the CPU.
  bool all_on_host_;
  std::vector<int64_t> storage_sizes_;  // The bytes that each storage needs.
  std::vector<Named> named_;
  std::map<std::string, int> uses_;  // How many variables have been named after each name.
  std::vector<std::string> lines_;
  Settings settings_ = kDefaultSettings;
  DType default_dtype_ = DType::kFloat32;
};

bool is_safe_ascii(char letter) { return letter >= ' ' && letter <= '~' && letter != '\\'; }

}  // namespace

std::vector<std::string> write_statements(const ScriptCase& script_case, const Language& language) {
  return Writer(script_case.capture, script_case.failure, script_case.device_type, language)
      .write();
}

Functions write_functions(const ScriptCase& script_case, const Language& language,
                          const std::vector<OutputId>& wanted) {
  return Writer(script_case.capture, script_case.failure, script_case.device_type, language)
      .write_functions(wanted);
}

std::string shortest_digits(double value, DType dtype) {
  const bool wide = info(dtype).size == (info(dtype).kind == NumberKind::kComplex ? 16 : 8);
  auto digits = wide ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

std::string string_literal(std::string_view text) {
  std::string out = "\"";
  for (const char letter : text) {
    const bool is_safe = is_safe_ascii(letter) && letter != '"' && letter != '`';
    out += is_safe ? std::string(1, letter)
                   : fmt::format("\\{:03o}", static_cast<unsigned char>(letter));
  }
  return out + "\"";
}

std::string comment_text(std::string_view text) {
  std::string line = first_line(text).substr(0, 200);
  std::ranges::replace_if(line, [](char letter) { return !is_safe_ascii(letter); }, '?');
  return line;
}

}  // namespace torchrepro::python_runner
