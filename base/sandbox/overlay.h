#pragma once

#include <sys/stat.h>

#include <map>
#include <optional>
#include <stdexcept>
#include <vector>

#include "base/sandbox/scratch.h"

// The file system as a supervised job sees it: the real one, with the job's own changes on top.
//
// A *name* is an absolute path without links, as the job sees it. Its *backing* is the real path
// that holds the content. What the job makes or writes to is backed by the scratch folders.
// Renaming and removing only edit a table, so no function here changes anything outside those
// folders.
//
// Only the supervisor uses it, on one thread. An error that the job should get from its system call
// is thrown as std::system_error.
namespace torchrepro::sandbox {

// The job must not go on. The text says what it was about to do: "it was about to ...".
struct CannotDivert : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] void fail_call(int error);

// Where a path of the job's leads.
struct Location {
  std::string name;
  std::string backing;        // Empty if the job has removed the file, or has yet to make it.
  int error = 0;              // Why the path's folder cannot be reached.
  bool is_diverted = false;   // The kernel would take the job's own path somewhere else.
  bool is_anonymous = false;  // A descriptor in /proc of what no folder holds, such as a pipe.

  // Of the backing itself, if that is a link. Nothing if there is no such file.
  [[nodiscard]] std::optional<struct stat> status() const;
};

struct FolderEntry {
  std::string name;
  uint64_t inode = 0;
  uint8_t type = 0;  // DT_REG and so on.
};

class Overlay {
 public:
  // Resolves a path of this thread's. A relative one starts at the descriptor `folder`, which may
  // be AT_FDCWD. `follows` says whether a link at the path's end is followed.
  [[nodiscard]] Location locate(pid_t thread, int folder, const std::string& path,
                                bool follows) const;

  // The file or folder that a descriptor, or AT_FDCWD, has open. The backing is that very file,
  // even if its name has since been given to another.
  [[nodiscard]] Location locate_open(pid_t thread, int descriptor) const;

  // Whether the job may change this backing.
  [[nodiscard]] bool is_private(const std::string& backing) const {
    return scratch_.contains(backing);
  }
  [[nodiscard]] const Scratch& scratch() const { return scratch_; }

  enum class NewFile : uint8_t { kOrdinary, kLinkOrSocket };

  // Returns the backing at which the kernel is to make a file that does not exist yet.
  std::string reserve(const Location& location, NewFile kind);

  // Returns a private backing for a regular file that exists, and makes one if there is none.
  std::string make_private(const Location& location, bool keeps_content);

  // A second name for a file that is not private.
  void add_alias(const Location& existing, const Location& alias);

  void remove(const Location& location, bool is_folder);
  void rename(const Location& from, const Location& to, bool may_replace);

  // Without "." and "..".
  [[nodiscard]] std::vector<FolderEntry> list(const Location& folder) const;

  // When the job last added a name to this folder, or took one away. Nothing if it never has.
  [[nodiscard]] std::optional<timespec> time_of_change(const std::string& folder) const;

 private:
  void descend(Location& location, const std::string& part) const;
  [[nodiscard]] Location find(const std::string& name) const;
  [[nodiscard]] std::string name_of(const std::string& backing) const;
  void prepare_to_change_folder_of(const Location& location);
  void assign(const std::string& name, const std::string& backing);
  std::map<std::string, std::string> take_out(const std::string& name);

  Scratch scratch_;
  std::map<std::string, std::string> backings_;  // By name. Empty for a real file that was removed.
  std::map<std::string, std::string> names_;     // By backing.
  std::map<std::string, timespec> changed_folders_;
};

}  // namespace torchrepro::sandbox
