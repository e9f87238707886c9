#include "base/sandbox/overlay.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <filesystem>
#include <memory>

#include "base/assertion.h"
#include "base/file.h"
#include "base/text.h"

namespace torchrepro::sandbox {
namespace {

constexpr int kMostLinksFollowed = 40;  // The kernel has the same limit.

std::string parent_name(const std::string& name) {
  return name.substr(0, std::max<size_t>(name.rfind('/'), 1));
}

std::string child_name(const std::string& folder, const std::string& part) {
  return folder == "/" ? folder + part : folder + '/' + part;
}

// Puts the parts of a path on a stack, so that the first part is on top.
void push_parts(const std::string& path, std::vector<std::string>& stack) {
  const size_t before = stack.size();
  for (size_t start = 0, end = 0; start < path.size(); start = end + 1) {
    end = std::min(path.find('/', start), path.size());
    if (end > start) stack.push_back(path.substr(start, end - start));
  }
  std::reverse(stack.begin() + static_cast<ptrdiff_t>(before), stack.end());
}

// Returns the link's target. If the path is not a link, returns nothing and sets errno.
std::optional<std::string> target_of_link(const std::string& path) {
  std::array<char, PATH_MAX> target;
  const ssize_t size = ::readlink(path.c_str(), target.data(), target.size());
  return size < 0 ? std::nullopt : std::optional(std::string(target.data(), size));
}

// Returns whether a link in /proc leads to a file that is in no folder. Such a link leads to the
// open file whatever its text says.
bool leads_to_anonymous_file(const std::string& link, const std::string& target) {
  struct stat status{};
  if (!target.starts_with('/')) return target.find(':') != std::string::npos;  // "pipe:[12]"
  return target.ends_with(" (deleted)") && ::stat(link.c_str(), &status) == 0 &&
         status.st_nlink == 0;
}

void copy_content(const std::string& from, const std::string& to, int64_t size,
                  const std::string& name) {
  namespace fs = std::filesystem;
  const fs::path folder = fs::path(to).parent_path();
  std::error_code error;
  if (std::cmp_greater(size, fs::space(folder).available / 2)) {
    error = std::make_error_code(std::errc::no_space_on_device);
  } else {
    fs::copy_file(from, to, error);
  }
  if (!error) return;
  throw CannotDivert(
      fmt::format("it was about to change {} ({}), which cannot be copied for it: {}. TMPDIR says "
                  "where copies go",
                  name, format_size(size), error.message()));
}

}  // namespace

void fail_call(int error) { throw std::system_error(error, std::generic_category()); }

std::optional<struct stat> Location::status() const {
  struct stat found{};
  if (error != 0 || ::lstat(backing.c_str(), &found) != 0) return std::nullopt;
  return found;
}

// Moves the location down by one part of a path. A folder that the job has created holds only what
// the table lists.
void Overlay::descend(Location& location, const std::string& part) const {
  location.name = child_name(location.name, part);
  if (const auto entry = backings_.find(location.name); entry != backings_.end()) {
    location.backing = entry->second;
    location.is_diverted = true;
  } else if (location.backing.empty() || is_private(location.backing)) {
    location.backing.clear();
  } else {
    location.backing = child_name(location.backing, part);
  }
}

Location Overlay::find(const std::string& name) const {
  Location location{.name = "/", .backing = "/"};
  std::vector<std::string> parts;
  push_parts(name, parts);
  for (; !parts.empty(); parts.pop_back()) descend(location, parts.back());
  return location;
}

std::string Overlay::name_of(const std::string& backing) const {
  for (std::string start = backing; start.size() > 1; start = parent_name(start)) {
    if (const auto entry = names_.find(start); entry != names_.end())
      return entry->second + backing.substr(start.size());
  }
  return scratch_.mirrored_name(backing).value_or(backing);
}

Location Overlay::locate_open(pid_t thread, int descriptor) const {
  const auto link = descriptor == AT_FDCWD ? fmt::format("/proc/{}/cwd", thread)
                                           : fmt::format("/proc/{}/fd/{}", thread, descriptor);
  const auto target = target_of_link(link);
  if (!target) return {.error = EBADF};
  if (leads_to_anonymous_file(link, *target)) return {.backing = link, .is_anonymous = true};
  const auto name = name_of(*target);
  return {.name = name, .backing = *target, .is_diverted = name != *target};
}

Location Overlay::locate(pid_t thread, int folder, const std::string& path, bool follows) const {
  if (path.empty()) return {.error = ENOENT};
  Location location{.name = "/", .backing = "/"};
  const auto go_to = [&](const std::string& name) {
    const bool was_diverted = location.is_diverted;
    location = find(name);
    location.is_diverted |= was_diverted;
  };
  std::vector<std::string> parts;
  // The job may pass a backing as a path, since it can learn one from /proc or from a script's
  // path.
  const auto push_path = [&](const std::string& text, bool may_be_backing) {
    const auto name = may_be_backing || is_private(text) ? name_of(text) : text;
    location.is_diverted |= name != text;
    if (name.starts_with('/')) go_to("/");
    push_parts(name, parts);
  };
  if (!path.starts_with('/')) {
    location = locate_open(thread, folder);
    if (location.error != 0 || location.is_anonymous)
      return {.error = location.is_anonymous ? ENOENT : location.error};
    go_to(location.name);
  }
  push_path(path, /*may_be_backing=*/false);
  for (int links = 0; !parts.empty() && location.error == 0;) {
    std::string part = std::move(parts.back());
    parts.pop_back();
    if (part == "..") go_to(parent_name(location.name));
    if (part == "." || part == "..") continue;
    if (location.name == "/proc" && (part == "self" || part == "thread-self") && !parts.empty())
      part = std::to_string(thread);
    descend(location, part);
    if (parts.empty() && !follows) break;
    const auto target = target_of_link(location.backing);
    const bool is_in_proc = is_within(location.backing, "/proc");
    if (!target) {
      if (errno != EINVAL && (errno != ENOENT || !parts.empty())) location.error = errno;
    } else if (++links > kMostLinksFollowed) {
      location.error = ELOOP;
    } else if (is_in_proc && leads_to_anonymous_file(location.backing, *target)) {
      location.is_anonymous = true;
      if (!parts.empty()) location.error = ENOTDIR;
    } else {
      go_to(parent_name(location.name));
      push_path(*target, /*may_be_backing=*/is_in_proc && target->starts_with('/'));
    }
  }
  return location;
}

// Raises the errors that the job would get without the overlay, so that the job behaves the same.
void Overlay::prepare_to_change_folder_of(const Location& location) {
  if (location.error != 0) fail_call(location.error);
  if (location.name == "/" || location.is_anonymous) fail_call(EBUSY);
  const Location folder = find(parent_name(location.name));
  checked(::access((folder.backing + "/.").c_str(), W_OK | X_OK), "cannot change a folder");
  ::clock_gettime(CLOCK_REALTIME, &changed_folders_[folder.name]);
}

void Overlay::assign(const std::string& name, const std::string& backing) {
  backings_[name] = backing;
  if (!backing.empty()) names_[backing] = name;
}

// Removes a name and all names below it. Returns the removed table entries below the name, with
// keys that are relative to the name.
std::map<std::string, std::string> Overlay::take_out(const std::string& name) {
  std::map<std::string, std::string> below;
  for (auto entry = backings_.lower_bound(name + '/');
       entry != backings_.end() && is_within(entry->first, name); entry = backings_.erase(entry)) {
    below[entry->first.substr(name.size())] = entry->second;
    names_.erase(entry->second);
  }
  if (const auto own = backings_.extract(name)) names_.erase(own.mapped());
  if (find(name).status()) backings_[name] = "";
  return below;
}

std::string Overlay::reserve(const Location& location, NewFile kind) {
  if (location.status() || location.is_anonymous) fail_call(EEXIST);
  prepare_to_change_folder_of(location);
  // Two processes may be creating the same file, and both must get the same backing.
  const bool is_ordinary = kind == NewFile::kOrdinary;
  if (is_ordinary && scratch_.mirrored_name(location.backing) == location.name)
    return location.backing;
  auto backing =
      is_ordinary ? scratch_.mirror_path(location.name) : scratch_.single_use_path(location.name);
  names_.erase(location.backing);
  assign(location.name, backing);
  return backing;
}

std::string Overlay::make_private(const Location& location, bool keeps_content) {
  if (is_private(location.backing)) return location.backing;
  const auto status = location.status();
  if (!status) fail_call(ENOENT);
  assert_that(S_ISREG(status->st_mode), "only a regular file is copied");
  auto copy = scratch_.mirror_path(location.name);
  if (keeps_content && status->st_size > 0) {
    copy_content(location.backing, copy, status->st_size, location.name);
  } else {
    checked(Descriptor(::creat(copy.c_str(), S_IRUSR | S_IWUSR)).get(), "cannot make a file");
  }
  // The job may be allowed to write the real file through its group, but it is the owner of the
  // copy.
  const mode_t own_right = ::access(location.backing.c_str(), W_OK) == 0 ? S_IWUSR : 0;
  ::chmod(copy.c_str(), (status->st_mode & ACCESSPERMS) | own_right);
  const std::array times = {status->st_atim, status->st_mtim};
  ::utimensat(AT_FDCWD, copy.c_str(), times.data(), 0);
  assign(location.name, copy);
  return copy;
}

void Overlay::add_alias(const Location& existing, const Location& alias) {
  if (alias.status()) fail_call(EEXIST);
  prepare_to_change_folder_of(alias);
  backings_[alias.name] = existing.backing;
}

void Overlay::remove(const Location& location, bool is_folder) {
  const auto status = location.status();
  if (!status) fail_call(location.error != 0 ? location.error : ENOENT);
  if (S_ISDIR(status->st_mode) != is_folder) fail_call(is_folder ? ENOTDIR : EISDIR);
  if (is_folder && !list(location).empty()) fail_call(ENOTEMPTY);
  prepare_to_change_folder_of(location);
  take_out(location.name);
  // A private folder stays if it still holds the backings of files that were moved out of it.
  if (is_private(location.backing)) std::remove(location.backing.c_str());
}

void Overlay::rename(const Location& from, const Location& to, bool may_replace) {
  const auto status = from.status();
  if (!status) fail_call(from.error != 0 ? from.error : ENOENT);
  if (to.status() && !may_replace) fail_call(EEXIST);
  prepare_to_change_folder_of(from);
  prepare_to_change_folder_of(to);
  if (from.name == to.name) return;
  if (is_within(to.name, from.name)) fail_call(EINVAL);
  if (to.status()) remove(to, S_ISDIR(status->st_mode));
  const auto below = take_out(from.name);
  assign(to.name, from.backing);
  for (const auto& [end, backing] : below) {
    assign(to.name + end, backing);
    ::clock_gettime(CLOCK_REALTIME, &changed_folders_[parent_name(to.name + end)]);
  }
}

std::vector<FolderEntry> Overlay::list(const Location& folder) const {
  std::vector<FolderEntry> entries;
  if (!is_private(folder.backing)) {
    const std::unique_ptr<DIR, int (*)(DIR*)> real(::opendir(folder.backing.c_str()), ::closedir);
    if (!real) fail_call(errno);
    while (const dirent* entry = ::readdir(real.get())) {
      const std::string part = entry->d_name;
      if (part != "." && part != ".." && !backings_.contains(child_name(folder.name, part)) &&
          !is_private(child_name(folder.backing, part))) {
        entries.push_back({part, entry->d_ino, entry->d_type});
      }
    }
  }
  const auto start = child_name(folder.name, "");
  for (auto entry = backings_.lower_bound(start);
       entry != backings_.end() && entry->first.starts_with(start); ++entry) {
    if (entry->first.find('/', start.size()) != std::string::npos) continue;
    if (const auto status = Location{.backing = entry->second}.status()) {
      entries.push_back({entry->first.substr(start.size()), status->st_ino,
                         static_cast<uint8_t>(IFTODT(status->st_mode))});
    }
  }
  return entries;
}

std::optional<timespec> Overlay::time_of_change(const std::string& folder) const {
  const auto found = changed_folders_.find(folder);
  return found != changed_folders_.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace torchrepro::sandbox
