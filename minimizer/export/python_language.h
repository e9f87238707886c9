#pragma once

#include <memory>

#include "minimizer/export/exporters.h"
#include "minimizer/export/script.h"

namespace torchrepro::minimizer {

// How Python writes the parts of a script. Given a file, it appends the values of tensors to that,
// and the script must import `os` and inherit the descriptor.
std::unique_ptr<Language> python_language(Spelling spelling, bool default_is_float32,
                                          int tensor_file = -1);

}  // namespace torchrepro::minimizer
