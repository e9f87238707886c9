#pragma once

// Keeps our own lines out of a file that a job has opened in the place of its stderr.
namespace torchrepro {

// Takes the file that is now stderr as the place for warnings and for the debug log.
void remember_stderr();

// False once another file has taken the place of the remembered one.
bool may_write_to_stderr();

}  // namespace torchrepro
