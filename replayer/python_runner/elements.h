#pragma once

#include <complex>
#include <span>
#include <variant>

#include "formats/blob.h"
#include "formats/dtype.h"

// Converts between the bytes of one tensor element and a C++ number, for the script writer and the
// minimizer. These functions run no kernel, so the command's own process may call them.
namespace torchrepro::python_runner {

using Element = std::variant<bool, int64_t, uint64_t, double, std::complex<double>>;

// Decodes the element at the start of `bytes`.
Element read_element(DType dtype, std::span<const std::byte> bytes);

// Encodes a small integer as one element of the dtype.
Bytes element_bytes(DType dtype, int value);

}  // namespace torchrepro::python_runner
