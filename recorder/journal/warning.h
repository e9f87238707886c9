#pragma once

#include <string>

// The recorder's warnings, from any thread. Apart from the debug log, it prints nothing else.
namespace torchrepro::recorder {

// Only the first call in a process prints, and none does once the job has put another file there.
void warn_once(const std::string& text);

}  // namespace torchrepro::recorder
