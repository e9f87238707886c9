#pragma once

#include <complex>
#include <span>
#include <variant>

#include "formats/blob.h"
#include "formats/dtype.h"

// Converts between the bytes of one tensor element and a C++ number, for the passes and the
// exporters. It runs no kernel, so the minimizer's own process may call it.
namespace torchrepro::python_runner {

using Element = std::variant<bool, int64_t, uint64_t, double, std::complex<double>>;

Element read_element(DType dtype, std::span<const std::byte> bytes);

// The bytes of a small whole number.
Bytes element_bytes(DType dtype, int value);

}  // namespace torchrepro::python_runner
