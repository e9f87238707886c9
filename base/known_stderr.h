#pragma once

// Keeps warnings and the debug log out of a file that a job has opened in place of its stderr. The
// code that runs inside a job's process checks here before it prints.
namespace torchrepro {

// Remembers the current stderr as the destination of warnings and of the debug log.
void remember_stderr();

// Returns false once another file has replaced the remembered stderr.
bool may_write_to_stderr();

}  // namespace torchrepro
