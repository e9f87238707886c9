#pragma once

#include <optional>
#include <string>

namespace torchrepro::sandbox {

// Owns the private folders that hold everything that a supervised job writes. One folder lies in
// TMPDIR. The other lies in /dev/shm, so that the job's shared memory stays in memory. Only the
// supervisor uses this class, and the destructor removes both folders.
class Scratch {
 public:
  // Throws InputError if there is no temporary folder.
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] bool contains(const std::string& path) const;

  // Returns whether `folder` is the parent of one of the two scratch folders.
  [[nodiscard]] bool lies_directly_in(const std::string& folder) const;

  // Returns the scratch folder for the file that the job knows by this name.
  [[nodiscard]] const std::string& folder_for(const std::string& name) const;

  // Returns an unused path that ends with `name`, and creates its parent. `mirrored_name` maps such
  // paths back, so a script that looks for files beside its own path finds them.
  std::string mirror_path(const std::string& name);

  // Returns the name that a path from `mirror_path`, or a parent of such a path, stands for.
  [[nodiscard]] std::optional<std::string> mirrored_name(const std::string& path) const;

  // Returns a short path that is never returned again, and below which no other path will lie. A
  // socket needs a short path. A symbolic link may lead out of the scratch folders, so it must
  // never be a parent of a file that is written.
  std::string single_use_path(const std::string& name);

 private:
  std::string on_disk_;
  std::string in_memory_;  // Empty if the machine has no /dev/shm.
  int mirror_ = 0;         // The number of the subfolder that `mirror_path` currently uses.
  int single_uses_ = 0;
};

// Returns whether `path` is `folder` or lies below it.
bool is_within(const std::string& path, const std::string& folder);

}  // namespace torchrepro::sandbox
