#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "base/overloaded.h"
#include "minimizer/export/exporters.h"
#include "pytorch/ops/enumerators.h"
#include "replayer/python_runner/script_writer.h"

namespace torchrepro::minimizer {
namespace {

using python_runner::Element;
using python_runner::Signature;
using python_runner::string_literal;
using std::string;

string cpp_real(double value, DType dtype) {
  if (std::isnan(value)) return "NAN";
  if (std::isinf(value)) return value < 0 ? "-INFINITY" : "INFINITY";
  return python_runner::shortest_digits(value, dtype);
}

string cpp_number(const Element& element, DType dtype) {
  return std::visit(
      Overloaded{
          [](bool held) -> string { return held ? "true" : "false"; },
          [](int64_t held) { return held == INT64_MIN ? "INT64_MIN" : std::to_string(held); },
          [](uint64_t held) { return fmt::format("uint64_t{{{}U}}", held); },
          [&](double held) { return cpp_real(held, dtype); },
          [&](std::complex<double> held) {
            return fmt::format("c10::complex<double>({}, {})", cpp_real(held.real(), dtype),
                               cpp_real(held.imag(), dtype));
          }},
      element);
}

string braced(const Shape& values) {
  return values.empty() ? "at::IntArrayRef()" : fmt::format("{{{}}}", fmt::join(values, ", "));
}

string options(DType dtype, const string& device) {
  if (device.empty()) return fmt::format("at::{}", info(dtype).cpp_name);
  return fmt::format("at::device({}).dtype(at::{})", string_literal(device), info(dtype).cpp_name);
}

// The C++ syntax for replayer/python_runner/script_writer.h.
class Cpp final : public python_runner::Language {
 public:
  [[nodiscard]] string assign(const string& name, const string& value) const override {
    return fmt::format("auto {} = {};", name, value);
  }
  [[nodiscard]] string discard(const string& value) const override { return value + ";"; }

  [[nodiscard]] string set(Settings bit, Settings all) const override {
    const bool on = (all & bit) != 0;
    const auto reduction = [&](const char* dtype, Settings full, Settings no_split_k) {
      return fmt::format("at::globalContext().setAllow{}ReductionCuBLAS({}{});", dtype,
                         (all & full) == 0, (all & no_split_k) != 0 ? ", false" : "");
    };
    const auto flag = [&](const char* name) {
      return fmt::format("at::globalContext().{}({});", name, on);
    };
    const auto precision = [&](const char* op) {
      return fmt::format(
          "at::globalContext().setFloat32Precision(at::Float32Backend::CUDA, at::Float32Op::{}, "
          "at::Float32Precision::{});",
          op, on ? "TF32" : "IEEE");
    };
    switch (bit) {
      case kDeterministic:
        return fmt::format("at::globalContext().setDeterministicAlgorithms({}, false);", on);
      case kMkldnnEnabled: return flag("setUserEnabledMkldnn");
      case kCudnnEnabled: return flag("setUserEnabledCuDNN");
      case kCudnnBenchmark: return flag("setBenchmarkCuDNN");
      case kCudnnDeterministic: return flag("setDeterministicCuDNN");
      case kTf32Matmul: return precision("MATMUL");
      case kTf32Convolution: return precision("CONV");
      case kTf32Rnn: return precision("RNN");
      case kFp16Accumulation: return flag("setAllowFP16AccumulationCuBLAS");
      case kFullFp16Reduction:
      case kNoFp16SplitK: return reduction("FP16", kFullFp16Reduction, kNoFp16SplitK);
      case kFullBf16Reduction:
      case kNoBf16SplitK: return reduction("BF16", kFullBf16Reduction, kNoBf16SplitK);
      default:
        return fmt::format(
            "at::globalContext().setFloat32Precision(at::Float32Backend::MKLDNN, "
            "at::Float32Op::MATMUL, at::Float32Precision::{});",
            (all & kBf16CpuMatmul) != 0   ? "BF16"
            : (all & kTf32CpuMatmul) != 0 ? "TF32"
                                          : "IEEE");
    }
  }

  [[nodiscard]] string set_default_dtype(DType dtype) const override {
    return fmt::format("c10::set_default_dtype(c10::scalarTypeToTypeMeta(at::{}));",
                       info(dtype).cpp_name);
  }

  [[nodiscard]] string require_finite(const string& tensor, bool nan_only,
                                      const string& message) const override {
    return nan_only
               ? fmt::format("TORCH_CHECK(!{}.isnan().any().item<bool>(), {});", tensor, message)
               : fmt::format("TORCH_CHECK({}.isfinite().all().item<bool>(), {});", tensor, message);
  }

  [[nodiscard]] string for_each(const string& item, const string& list,
                                const string& statement) const override {
    return fmt::format("for (const auto& {} : {}) {}", item, list, statement);
  }

  [[nodiscard]] string filled(int value, DType dtype, const Shape& sizes,
                              const string& device) const override {
    return fmt::format("at::{}({}, {})", value == 0 ? "zeros" : "ones", braced(sizes),
                       options(dtype, device));
  }

  [[nodiscard]] string literal(const std::vector<Element>& elements, DType dtype,
                               const Shape& sizes, const string& device) const override {
    std::vector<string> numbers;
    numbers.reserve(elements.size());
    for (const auto& element : elements) {
      const auto* natural = std::get_if<uint64_t>(&element);
      numbers.push_back(
          cpp_number(natural != nullptr ? static_cast<int64_t>(*natural) : element, dtype));
    }
    const auto kind = info(dtype).kind;
    const auto* type = kind == NumberKind::kComplex ? "c10::complex<double>"
                       : kind == NumberKind::kFloat ? "double"
                                                    : "int64_t";
    const bool as_typed = dtype == DType::kInt64 && device.empty();
    return fmt::format("at::tensor(std::vector<{}>{{{}}}){}{}", type, fmt::join(numbers, ", "),
                       as_typed ? "" : fmt::format(".to({})", options(dtype, device)),
                       sizes.size() == 1 ? "" : fmt::format(".view({})", braced(sizes)));
  }

  [[nodiscard]] string strided(const string& base, const View& view) const override {
    return fmt::format("{}.as_strided({}, {}, {})", base, braced(view.sizes), braced(view.strides),
                       view.offset);
  }

  [[nodiscard]] string reinterpreted(const string& base, const View& view) const override {
    return fmt::format("{0}.new_empty({{0}}, at::{1}).set_({0}.storage(), {2}, {3}, {4})", base,
                       info(view.dtype).cpp_name, view.offset, braced(view.sizes),
                       braced(view.strides));
  }

  [[nodiscard]] string negated(const string& tensor) const override {
    return tensor + "._neg_view()";
  }

  [[nodiscard]] string sparse(const Sparse& sparse,
                              const std::vector<string>& parts) const override {
    const bool coo = sparse.layout == SparseLayout::kCoo;
    return fmt::format("at::_sparse_{}_tensor_unsafe({}, {}, {}.options().layout(at::{}){})",
                       coo ? "coo" : "compressed", fmt::join(parts, ", "), braced(sparse.sizes),
                       parts.back(),
                       ops::enumerator_names("Layout", ops::layout_code(sparse.layout))
                           .value_or(ops::EnumeratorNames{})
                           .cpp,
                       sparse.coalesced ? ", true" : "");
  }

  [[nodiscard]] string constant(const Value& value, const Signature::Argument& argument,
                                const string& device) const override {
    if (const auto* code = value.as<int64_t>()) {
      if (const auto names = ops::enumerator_names(argument.type, *code))
        return fmt::format("at::{}", names->cpp);
    }
    const bool tensor = argument.type == "Tensor";
    return std::visit(
        Overloaded{
            [&](const Device&) {
              return fmt::format("at::Device({})", string_literal(device.empty() ? "cpu" : device));
            },
            [](const string& held) { return string_literal(held); },
            [&]<typename T>(const T& held) -> string {
              if constexpr (std::is_constructible_v<Element, T>) {
                const auto text = cpp_number(held, DType::kFloat64);
                return tensor ? "at::native::wrapped_scalar_tensor(" + text + ")" : text;
              } else {
                return tensor && !argument.optional && !argument.optional_items ? "at::Tensor()"
                                                                                : "std::nullopt";
              }
            }},
        value.data);
  }

  [[nodiscard]] string list(const std::vector<string>& items,
                            const Signature::Argument& argument) const override {
    auto joined = fmt::format("{{{}}}", fmt::join(items, ", "));
    if (argument.optional_items)
      return fmt::format("c10::List<std::optional<at::Tensor>>({})", joined);
    if (argument.type == "bool") return joined;
    const auto* item = argument.type == "Tensor"   ? "at::Tensor"
                       : argument.type == "SymInt" ? "c10::SymInt"
                       : argument.type == "float"  ? "double"
                       : argument.type == "Scalar" ? "at::Scalar"
                                                   : "int64_t";
    return fmt::format("at::ArrayRef<{0}>(std::vector<{0}>{1})", item, joined);
  }

  // `at::_ops` has every op, with exactly the arguments of its schema.
  [[nodiscard]] string call(const Operator& op, const Signature& /*signature*/,
                            const std::vector<string>& arguments) const override {
    return fmt::format("at::_ops::{}{}{}::call({})", op.name.substr(op.name.find("::") + 2),
                       op.overload.empty() ? "" : "_", op.overload, fmt::join(arguments, ", "));
  }

  [[nodiscard]] string result(const string& tuple, size_t index) const override {
    return fmt::format("std::get<{}>({})", index, tuple);
  }
};

}  // namespace

string cpp_program(const Minimized& minimized) {
  auto lines = python_runner::write_statements(minimized, Cpp());
  const bool on_device = minimized.device_type != "cpu";
  if (on_device) lines.emplace_back("at::accelerator::synchronizeDevice(0);");
  return fmt::format(R"(// Fails with: {} (so it exits with 1)
#include <ATen/ATen.h>
{}#include <ATen/ScalarOps.h>

#include <iostream>

int main() try {{
  {}
}} catch (const std::exception& error) {{
  std::cerr << error.what() << '\n';
  return 1;
}}
)",
                     python_runner::comment_text(minimized.failure.message),
                     on_device ? "#include <ATen/DeviceAccelerator.h>\n" : "",
                     fmt::join(lines, "\n  "));
}

}  // namespace torchrepro::minimizer
