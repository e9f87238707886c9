#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <regex>

#include "base/overloaded.h"
#include "base/text.h"
#include "minimizer/export/exporters.h"
#include "minimizer/export/script.h"
#include "minimizer/export/spellings.h"
#include "ops/enumerators.h"

namespace torchrepro::minimizer {
namespace {

using std::string;

string real(double value, DType dtype) {
  if (std::isnan(value)) return "torch.nan";
  if (std::isinf(value)) return value < 0 ? "-torch.inf" : "torch.inf";
  return shortest_digits(value, dtype);
}

string number(const Element& element, DType dtype) {
  return std::visit(Overloaded{[](bool held) -> string { return held ? "True" : "False"; },
                               [&](double held) { return real(held, dtype); },
                               [&](std::complex<double> held) {
                                 return fmt::format("complex({}, {})", real(held.real(), dtype),
                                                    real(held.imag(), dtype));
                               },
                               [](auto held) { return std::to_string(held); }},
                    element);
}

string nested(std::span<const Element> elements, std::span<const int64_t> sizes, DType dtype) {
  if (sizes.empty()) return number(elements[0], dtype);
  const size_t each = elements.size() / sizes[0];
  std::vector<string> rows;
  for (size_t at = 0; at < elements.size(); at += each)
    rows.push_back(nested(elements.subspan(at, each), sizes.subspan(1), dtype));
  return fmt::format("[{}]", fmt::join(rows, ", "));
}

class Python final : public Language {
 public:
  Python(Spelling spelling, bool default_is_float32)
      : spelling_(spelling), default_is_float32_(default_is_float32) {}

  [[nodiscard]] string assign(const string& name, const string& value) const override {
    return name + " = " + value;
  }
  [[nodiscard]] string discard(const string& value) const override { return value; }

  [[nodiscard]] string set(Settings bit, bool on) const override {
    const auto* flag = on ? "True" : "False";
    const auto* precision = on ? "\"tf32\"" : "\"ieee\"";
    switch (bit) {
      case kDeterministic: return fmt::format("torch.use_deterministic_algorithms({})", flag);
      case kMkldnnEnabled: return assign("torch.backends.mkldnn.enabled", flag);
      case kCudnnEnabled: return assign("torch.backends.cudnn.enabled", flag);
      case kCudnnBenchmark: return assign("torch.backends.cudnn.benchmark", flag);
      case kCudnnDeterministic: return assign("torch.backends.cudnn.deterministic", flag);
      case kTf32Matmul: return assign("torch.backends.cuda.matmul.fp32_precision", precision);
      case kTf32Convolution: return assign("torch.backends.cudnn.conv.fp32_precision", precision);
      default: return assign("torch.backends.cudnn.rnn.fp32_precision", precision);
    }
  }

  [[nodiscard]] string set_default_dtype(DType dtype) const override {
    return fmt::format("torch.set_default_dtype(torch.{})", info(dtype).name);
  }

  [[nodiscard]] string require_finite(const string& tensor, bool nan_only,
                                      const string& message) const override {
    return nan_only ? fmt::format("assert not {}.isnan().any(), {}", tensor, message)
                    : fmt::format("assert {}.isfinite().all(), {}", tensor, message);
  }

  [[nodiscard]] string for_each(const string& item, const string& list,
                                const string& statement) const override {
    return fmt::format("for {} in {}:\n    {}", item, list, statement);
  }

  [[nodiscard]] string filled(int value, DType dtype, const Shape& sizes,
                              const string& device) const override {
    return fmt::format("torch.{}({}{})", value == 0 ? "zeros" : "ones",
                       sizes.empty() ? "()" : fmt::format("{}", fmt::join(sizes, ", ")),
                       options(dtype, false, device));
  }

  [[nodiscard]] string literal(const std::vector<Element>& elements, DType dtype,
                               const Shape& sizes, const string& device) const override {
    if (elements.empty()) return filled(0, dtype, sizes, device);
    const bool inferred = dtype == DType::kInt64 || dtype == DType::kBool;
    return fmt::format("torch.tensor({}{})", nested(elements, sizes, dtype),
                       options(dtype, inferred, device));
  }

  [[nodiscard]] string strided(const string& base, const View& view) const override {
    return fmt::format("{}.as_strided({}, {}, {})", base, view.sizes, view.strides, view.offset);
  }

  [[nodiscard]] string reinterpreted(const string& base, const View& view) const override {
    return fmt::format(
        "{0}.new_empty(0, dtype=torch.{1}).set_({0}.untyped_storage(), {2}, {3}, {4})", base,
        info(view.dtype).name, view.offset, view.sizes, view.strides);
  }

  [[nodiscard]] string negated(const string& tensor) const override {
    return "torch._neg_view(" + tensor + ")";
  }

  [[nodiscard]] string sparse(const Sparse& sparse,
                              const std::vector<string>& parts) const override {
    return fmt::format("torch.{}_tensor({}, {}{})",
                       ops::enumerator_names("Layout", ops::layout_code(sparse.layout))
                           .value_or(ops::EnumeratorNames{})
                           .python,
                       fmt::join(parts, ", "), sparse.sizes,
                       sparse.coalesced ? ", is_coalesced=True" : "");
  }

  [[nodiscard]] string constant(const Value& value, const Signature::Argument& argument,
                                const string& device) const override {
    if (const auto* code = value.as<int64_t>()) {
      if (const auto names = ops::enumerator_names(argument.type, *code))
        return fmt::format("torch.{}", names->python);
    }
    return std::visit(
        Overloaded{[&](const Device&) { return string_literal(device.empty() ? "cpu" : device); },
                   [](const string& held) { return string_literal(held); },
                   []<typename T>(const T& held) -> string {
                     if constexpr (std::is_constructible_v<Element, T>) {
                       return number(held, DType::kFloat64);
                     } else {
                       return "None";
                     }
                   }},
        value.data);
  }

  [[nodiscard]] string list(const std::vector<string>& items,
                            const Signature::Argument& /*argument*/) const override {
    return fmt::format("[{}]", fmt::join(items, ", "));
  }

  [[nodiscard]] string call(const Operator& op, const Signature& signature,
                            const std::vector<string>& arguments) const override {
    const auto usual =
        spelling_ == Spelling::kUsual ? usual_spelling(op, signature, arguments) : std::nullopt;
    return usual ? *usual : exact_spelling(op, signature, arguments);
  }

  [[nodiscard]] string result(const string& tuple, size_t index) const override {
    return fmt::format("{}[{}]", tuple, index);
  }

 private:
  [[nodiscard]] string options(DType dtype, bool inferred, const string& device) const {
    inferred |= dtype == DType::kFloat32 && default_is_float32_;
    return (inferred ? "" : fmt::format(", dtype=torch.{}", info(dtype).name)) +
           (device.empty() ? "" : ", device=" + string_literal(device));
  }

  Spelling spelling_;
  bool default_is_float32_;
};

// Such as the weights of a module that makes its own.
void drop_unused_tensors(std::vector<string>& lines) {
  for (size_t i = lines.size(); i-- > 0;) {
    const size_t end = lines[i].find(" = ");
    if (end == string::npos || !is_identifier(lines[i].substr(0, end)) ||
        lines[i].starts_with("result"))
      continue;
    const std::regex use("\\b" + lines[i].substr(0, end) + "\\b");
    const auto uses_it = [&](const string& line) { return std::regex_search(line, use); };
    if (std::ranges::none_of(std::span(lines).subspan(i + 1), uses_it))
      lines.erase(lines.begin() + static_cast<ptrdiff_t>(i));
  }
}

std::vector<string> compiling_statements(const Minimized& minimized, const Python& python) {
  const auto [inputs, parameters, ops, results] = write_functions(minimized, python);
  std::vector<string> lines;
  const auto define = [&](const string& head, const std::vector<string>& body,
                          const std::vector<string>& returned) {
    lines.push_back(fmt::format("def {}:", head));
    for (const auto& line : body) lines.push_back("    " + line);
    lines.push_back(fmt::format("    return [{}]\n", fmt::join(returned, ", ")));
  };
  define("make_inputs()", inputs, parameters);
  define(fmt::format("run_ops({})", fmt::join(parameters, ", ")), ops, results);
  const GraphRun* run = graph_run_of(minimized.capture, minimized.capture.ops.at(0));
  lines.emplace_back("run_ops(*make_inputs())");
  if (minimized.device_type != "cpu") lines.emplace_back("torch.accelerator.synchronize()");
  lines.push_back(fmt::format("print({}, flush=True)", string_literal(kPassesEagerly)));
  lines.push_back(fmt::format("torch.compile(run_ops{})(*make_inputs())",
                              run != nullptr && run->dynamic ? ", dynamic=True" : ""));
  return lines;
}

}  // namespace

string python_script(const Minimized& minimized, Spelling spelling) {
  const auto& ops = minimized.capture.ops;
  // The usual functions return less than the ops do, and later lines may need the rest.
  const bool returns_enough = !minimized.compiled && ops.size() == 1 &&
                              (ops[0].watch.kind == Watch::Kind::kNone ||
                               signature_of(minimized.capture, ops[0]).result_is_list.size() <= 1);
  const Python python(
      returns_enough ? spelling : Spelling::kExact,
      std::ranges::count(ops, DType::kFloat32, &Op::default_dtype) == std::ssize(ops));
  auto lines = minimized.compiled ? compiling_statements(minimized, python)
                                  : write_statements(minimized, python);
  if (returns_enough && find_argument(minimized.capture, ops[0], "params") != nullptr)
    drop_unused_tensors(lines);
  if (minimized.device_type != "cpu") {
    lines.push_back(python.filled(0, DType::kFloat32, {1}, minimized.device_type) +
                    ".item()  # Waits for the device.");
  }
  // The comment stays out of the first two lines, where Python would look in it for an encoding.
  return fmt::format("import torch\n\n# Fails with: {}\n{}\n",
                     comment_text(minimized.failure.message), fmt::join(lines, "\n"));
}

}  // namespace torchrepro::minimizer
