#pragma once

#include <string>

// Prints the recorder's warnings in the job's process, from any thread. Apart from the debug log,
// the recorder prints nothing else.
namespace torchrepro::recorder {

// Prints a warning on stderr. Only the first call in a process prints, and no call prints while the
// job has replaced stderr with another file.
void warn_once(const std::string& text);

}  // namespace torchrepro::recorder
