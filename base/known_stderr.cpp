#include "base/known_stderr.h"

#include <unistd.h>

#include <optional>

#include "base/file.h"

namespace torchrepro {
namespace {

std::optional<FileIdentity> known_stderr;

}  // namespace

void remember_stderr() { known_stderr = identity_of(STDERR_FILENO); }

bool may_write_to_stderr() { return !known_stderr || identity_of(STDERR_FILENO) == *known_stderr; }

}  // namespace torchrepro
