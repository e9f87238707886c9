#pragma once

#include <optional>
#include <string>

namespace torchrepro::sandbox {

// The private folders that hold all that a supervised job writes. One lies in TMPDIR. The other
// lies in /dev/shm, so that the job's shared memory stays in memory. The destructor removes both.
class Scratch {
 public:
  // Throws InputError if there is no temporary folder.
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] bool contains(const std::string& path) const;

  // Whether this is the parent of one of the two folders.
  [[nodiscard]] bool lies_directly_in(const std::string& folder) const;

  // The folder for what the job knows by this name.
  [[nodiscard]] const std::string& folder_for(const std::string& name) const;

  // An unused path that ends with `name`, and whose parent exists. A script that looks for files
  // beside its own path then finds them, through `mirrored_name`.
  std::string mirror_path(const std::string& name);

  // The name that a path from `mirror_path`, or one of its parents, stands for.
  [[nodiscard]] std::optional<std::string> mirrored_name(const std::string& path) const;

  // A short path that is never given out again, and below which no other path will lie. A socket
  // needs a short path. A symbolic link must lie where the kernel cannot meet it on the way to a
  // file that is written, since the link may lead out of these folders.
  std::string single_use_path(const std::string& name);

 private:
  std::string on_disk_;
  std::string in_memory_;  // Empty if the machine has no /dev/shm.
  int mirror_ = 0;         // The number of the tree that new paths go into.
  int single_uses_ = 0;
};

// Whether `path` is `folder`, or lies below it.
bool is_within(const std::string& path, const std::string& folder);

}  // namespace torchrepro::sandbox
