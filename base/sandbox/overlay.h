#pragma once

#include <sys/stat.h>

#include <map>
#include <optional>
#include <stdexcept>
#include <vector>

#include "base/sandbox/scratch.h"

// Models the file system as a supervised job sees it: the real files, with the job's changes on
// top.
//
// A *name* is an absolute path without links, as the job sees it. Its *backing* is the real path
// that holds the content. A file that the job creates or writes to has a *private* backing, in the
// scratch folders. Renaming and removing only edit a table, so no function here changes anything
// outside the scratch folders.
//
// Only the supervisor uses an Overlay, on one thread. An error that the job should get from its
// system call is thrown as std::system_error.
namespace torchrepro::sandbox {

// Thrown when the job must be stopped. The message has the form "it was about to ...".
struct CannotDivert : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Makes the job's system call fail with this errno, by throwing std::system_error.
[[noreturn]] void fail_call(int error);

// The result of resolving one of the job's paths.
struct Location {
  std::string name;
  std::string backing;  // Empty if the job has removed the file, or has not yet created it.
  int error = 0;        // The errno that says why the path's folder cannot be reached, or 0.
  // The kernel would resolve the job's path to something other than the backing.
  bool is_diverted = false;
  // The path is a descriptor in /proc of a file that is in no folder, such as a pipe.
  bool is_anonymous = false;

  // Returns the backing's status without following a link, or nothing if the file does not exist.
  [[nodiscard]] std::optional<struct stat> status() const;
};

struct FolderEntry {
  std::string name;
  uint64_t inode = 0;
  uint8_t type = 0;  // DT_REG and so on.
};

class Overlay {
 public:
  // Resolves a path for this thread. A relative path starts at the descriptor `folder`, which may
  // be AT_FDCWD. `follows` says whether a link at the path's end is followed.
  [[nodiscard]] Location locate(pid_t thread, int folder, const std::string& path,
                                bool follows) const;

  // Returns the file or folder that a descriptor or AT_FDCWD has open. The backing is the open
  // file, even if its name has since been given to another file.
  [[nodiscard]] Location locate_open(pid_t thread, int descriptor) const;

  // Returns whether the backing lies in the scratch folders, so that the job may change it.
  [[nodiscard]] bool is_private(const std::string& backing) const {
    return scratch_.contains(backing);
  }
  [[nodiscard]] const Scratch& scratch() const { return scratch_; }

  enum class NewFile : uint8_t { kOrdinary, kLinkOrSocket };

  // Returns the backing at which the kernel should create a file that does not exist yet.
  std::string reserve(const Location& location, NewFile kind);

  // Returns the private backing of an existing regular file, and creates that backing if needed.
  std::string make_private(const Location& location, bool keeps_content);

  // Emulates a hard link to a file that is not private.
  void add_alias(const Location& existing, const Location& alias);

  void remove(const Location& location, bool is_folder);
  void rename(const Location& from, const Location& to, bool may_replace);

  // Returns the folder's entries, without "." and "..".
  [[nodiscard]] std::vector<FolderEntry> list(const Location& folder) const;

  // Returns when the job last added a name to this folder or removed a name, or nothing if the job
  // never has.
  [[nodiscard]] std::optional<timespec> time_of_change(const std::string& folder) const;

 private:
  void descend(Location& location, const std::string& part) const;
  [[nodiscard]] Location find(const std::string& name) const;
  [[nodiscard]] std::string name_of(const std::string& backing) const;
  void prepare_to_change_folder_of(const Location& location);
  void assign(const std::string& name, const std::string& backing);
  std::map<std::string, std::string> take_out(const std::string& name);

  Scratch scratch_;
  // Maps a name to its backing. The backing is empty for a real file that the job has removed.
  std::map<std::string, std::string> backings_;
  std::map<std::string, std::string> names_;  // Maps a backing to its name.
  std::map<std::string, timespec> changed_folders_;
};

}  // namespace torchrepro::sandbox
