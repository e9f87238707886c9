#include "replayer/python_runner/python_language.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cmath>

#include "base/file.h"
#include "base/overloaded.h"
#include "pytorch/ops/enumerators.h"
#include "replayer/python_runner/snapshot_values.h"
#include "replayer/python_runner/spellings.h"

namespace torchrepro::python_runner {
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

// Writes row-major elements as nested Python lists.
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
  Python(Spelling spelling, bool default_is_float32, int tensor_file)
      : spelling_(spelling), default_is_float32_(default_is_float32), tensor_file_(tensor_file) {}

  [[nodiscard]] string assign(const string& name, const string& value) const override {
    return name + " = " + value;
  }
  [[nodiscard]] string discard(const string& value) const override { return value; }

  [[nodiscard]] string set(Settings bit, Settings all) const override {
    const bool on = (all & bit) != 0;
    const auto reduction = [&](const char* dtype, Settings full, Settings no_split_k) {
      return assign(
          fmt::format("torch.backends.cuda.matmul.allow_{}_reduced_precision_reduction", dtype),
          (all & no_split_k) != 0 ? "(False, False)"
          : (all & full) != 0     ? "False"
                                  : "True");
    };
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
      case kTf32Rnn: return assign("torch.backends.cudnn.rnn.fp32_precision", precision);
      case kFp16Accumulation:
        return assign("torch.backends.cuda.matmul.allow_fp16_accumulation", flag);
      case kFullFp16Reduction:
      case kNoFp16SplitK: return reduction("fp16", kFullFp16Reduction, kNoFp16SplitK);
      case kFullBf16Reduction:
      case kNoBf16SplitK: return reduction("bf16", kFullBf16Reduction, kNoBf16SplitK);
      default:
        return assign("torch.backends.mkldnn.matmul.fp32_precision",
                      (all & kBf16CpuMatmul) != 0   ? "\"bf16\""
                      : (all & kTf32CpuMatmul) != 0 ? "\"tf32\""
                                                    : "\"ieee\"");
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

  [[nodiscard]] std::optional<string> stored(const Snapshot& snapshot,
                                             const string& device) const override {
    const Bytes bytes = tensor_file_ >= 0 ? elements_of(snapshot) : Bytes();
    if (bytes.empty()) return std::nullopt;
    const off_t offset = ::lseek(tensor_file_, 0, SEEK_END);
    write_fully(tensor_file_, bytes);
    return fmt::format(
        "torch.frombuffer(bytearray(os.pread({}, {}, {})), dtype=torch.{}).view({}).to({})",
        tensor_file_, bytes.size(), offset, info(snapshot.view.dtype).name, snapshot.view.sizes,
        string_literal(device.empty() ? "cpu" : device));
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
  // Returns a factory's `dtype` and `device` arguments. `inferred` says that torch picks this dtype
  // without being asked.
  [[nodiscard]] string options(DType dtype, bool inferred, const string& device) const {
    inferred |= dtype == DType::kFloat32 && default_is_float32_;
    return (inferred ? "" : fmt::format(", dtype=torch.{}", info(dtype).name)) +
           (device.empty() ? "" : ", device=" + string_literal(device));
  }

  Spelling spelling_;
  bool default_is_float32_;
  int tensor_file_;
};

}  // namespace

std::unique_ptr<Language> python_language(Spelling spelling, bool default_is_float32,
                                          int tensor_file) {
  return std::make_unique<Python>(spelling, default_is_float32, tensor_file);
}

}  // namespace torchrepro::python_runner
