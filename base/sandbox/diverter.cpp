#include "base/sandbox/diverter.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <fstream>

#include "base/assertion.h"

namespace torchrepro::sandbox {
namespace {

// Datasets are often opened for writing and then only read, as np.memmap does by default. So a file
// that is opened this way is copied only if it is small, or while a total budget lasts.
constexpr int64_t kAlwaysCopiedBytes = 64 << 20;
constexpr int64_t kCopyBudget = 1 << 30;

constexpr int kSocketTypeMask = 0xf;

Diversion to_path(int argument, const std::string& path) {
  return {.paths = {{argument, path + '\0'}}};
}

FileIdentity identity_of_open(pid_t thread, int descriptor) {
  struct stat status{};
  ::stat(fmt::format("/proc/{}/fd/{}", thread, descriptor).c_str(), &status);
  return {status.st_dev, status.st_ino};
}

int64_t position_of_open(pid_t thread, int descriptor) {
  std::string key;  // The first line is "pos: N".
  int64_t position = 0;
  std::ifstream(fmt::format("/proc/{}/fdinfo/{}", thread, descriptor)) >> key >> position;
  return position;
}

struct stat status_of_existing(const Location& file) {
  const auto status = file.status();
  if (!status) fail_call(file.error != 0 ? file.error : ENOENT);
  return *status;
}

// Returns true for a path such as /proc/12/oom_score_adj, and false for /proc/sys.
bool is_setting_of_a_process(const std::string& path) {
  constexpr std::string_view kStart = "/proc/";
  return path.starts_with(kStart) && std::isdigit(path[kStart.size()]) != 0;
}

}  // namespace

struct Diverter::Request {
  const SystemCall& call;
  const CallRow& row;

  [[nodiscard]] int integer(int index, int otherwise = 0) const {
    return index == kNoArgument ? otherwise : static_cast<int>(call.argument(index));
  }
  [[nodiscard]] int flags() const { return integer(row.flags); }
  [[nodiscard]] int descriptor() const { return integer(row.file.folder, AT_FDCWD); }

  [[nodiscard]] std::string path(PathArguments arguments) const {
    const bool has_path = arguments.path != kNoArgument && call.argument(arguments.path) != 0;
    return has_path ? call.read_path(call.argument(arguments.path)) : "";
  }

  // Returns whether the kernel follows a link at the path's end. A trailing slash makes it do so.
  [[nodiscard]] bool follows() const {
    return (row.follows && (flags() & AT_SYMLINK_NOFOLLOW) == 0) || path(row.file).ends_with('/');
  }

  // Redirects the call to the backing. A trailing slash requires a folder, so it is kept.
  [[nodiscard]] Diversion to_backing(const std::string& backing) const {
    return to_path(row.file.path, path(row.file).ends_with('/') ? backing + '/' : backing);
  }

  // Redirects a call that changes no file.
  [[nodiscard]] Diversion to_read(const Location& file) const {
    if (!file.is_diverted) return {};
    if (file.error != 0) return {.result = -file.error};
    return file.backing.empty() ? Diversion{.result = -ENOENT} : to_backing(file.backing);
  }
};

Diverter::Diverter(std::optional<Isolation> isolation) : isolation_(std::move(isolation)) {
  if (isolation_) held_read_only_ = isolation_->read_only;
}

Diversion Diverter::decide(const SystemCall& call) {
  const CallRow* row = row_of_call(call.number());
  if (row == nullptr) return {.result = -ENOSYS};  // The job's own seccomp filter stopped the call.
  try {
    return dispatch({call, *row});
  } catch (const std::system_error& error) {
    return {.result = -(error.code() ? error.code().value() : EIO)};
  }
}

Diversion Diverter::dispatch(const Request& request) {
  using enum CallKind;
  switch (request.row.kind) {
    case kLookUp:
    case kStat:
    case kStatx: return look_up(request);
    case kOpen: return open(request);
    case kTruncate: return truncate(request);
    case kSetAttribute: return set_attribute(request);
    case kMake: return make(request, Overlay::NewFile::kOrdinary);
    case kMakeLink: return make(request, Overlay::NewFile::kLinkOrSocket);
    case kHardLink: return hard_link(request);
    case kRename: return rename(request);
    case kUnlink: return remove(request, (request.flags() & AT_REMOVEDIR) != 0);
    case kRemoveFolder: return remove(request, /*is_folder=*/true);
    case kList: return list(request);
    case kGetFolder: return get_folder(request);
    case kBind:
    case kConnect: return use_socket_address(request);
    case kWrite: return write(request);
    case kMapShared:
      if (!is_held_read_only(request)) return {};
      // A private mapping shows the process its own writes, and leaves the file unchanged.
      return {.numbers = {{request.row.flags,
                           (request.flags() & ~MAP_TYPE) | MAP_PRIVATE | MAP_NORESERVE}}};
    case kUndivertable:
      throw CannotDivert(
          "it was about to change its mounts or its root folder, as a container does, and then its "
          "writes could not be diverted. Run torchrepro inside the container");
    case kReceive:
      if (!isolation_ ||
          identity_of_open(request.call.thread(), request.descriptor()) != isolation_->placeholder)
        return {};
      throw CannotDivert("it was about to use a pipe or a socket of the job's");
    case kOpenSocket:
      // A SOCK_STREAM socket reaches nobody until it is connected.
      if ((request.integer(1) & kSocketTypeMask) == SOCK_STREAM) return {};
      throw CannotDivert("it was about to use the network");
    case kUseQueue: throw CannotDivert("it was about to use a message queue or a semaphore");
  }
  fail_assertion("each kind of call has a handler");
}

Location Diverter::locate(const Request& request, PathArguments arguments, bool follows) const {
  return overlay_.locate(request.call.thread(), request.integer(arguments.folder, AT_FDCWD),
                         request.path(arguments), follows);
}

Diversion Diverter::look_up(const Request& request) const {
  const Location file = locate(request, request.row.file, request.follows());
  Diversion diversion = request.to_read(file);
  const auto changed = overlay_.time_of_change(file.name);
  if (request.row.kind == CallKind::kLookUp || !changed) return diversion;
  // Python looks for a new module in a folder only if the folder's modification time has changed,
  // so the result gets the overlay's time. Both `stat` and `statx` hold the time as 8 bytes of
  // seconds, followed by the nanoseconds.
  const uint64_t address =
      request.row.kind == CallKind::kStat
          ? request.call.argument(request.row.file.path + 1) + offsetof(struct stat, st_mtim)
          : request.call.argument(4) + offsetof(struct statx, stx_mtime);
  diversion.afterwards = [call = request.call, address, time = *changed](int64_t result) {
    if (result == 0) call.write(address, {reinterpret_cast<const char*>(&time), sizeof time});
    return result;
  };
  return diversion;
}

Diversion Diverter::open(const Request& request) {
  const int flags = request.integer(request.row.flags, O_WRONLY | O_CREAT | O_TRUNC);
  const bool must_be_new = (flags & O_CREAT) != 0 && (flags & O_EXCL) != 0;
  const Location file = locate(request, request.row.file, !must_be_new && !(flags & O_NOFOLLOW));
  const bool may_change = (flags & (O_ACCMODE | O_CREAT | O_TRUNC)) != 0 && !(flags & O_PATH);
  if (!may_change && !isolation_) return request.to_read(file);
  if (file.is_anonymous && file.error == 0) return request.to_backing(file.backing);
  const auto status = file.status();
  if (status) check_special_file(file, *status, may_change);
  if (!may_change) return request.to_read(file);
  if (!status && (flags & O_CREAT) != 0)
    return request.to_backing(overlay_.reserve(file, Overlay::NewFile::kOrdinary));
  if (status && must_be_new) fail_call(EEXIST);
  return open_existing(request, file, flags);
}

void Diverter::check_special_file(const Location& file, const struct stat& status,
                                  bool writes) const {
  if (writes && S_ISBLK(status.st_mode))
    throw CannotDivert("it was about to write to the disk " + file.name);
  const bool is_outer_pipe = S_ISFIFO(status.st_mode) && !overlay_.is_private(file.backing);
  const bool is_device = S_ISCHR(status.st_mode) && !is_memory_device(status);
  if (isolation_ && (is_outer_pipe || is_device))
    throw CannotDivert("it was about to open the pipe or device " + file.name);
}

Diversion Diverter::open_existing(const Request& request, const Location& file, int flags) {
  const struct stat status = status_of_existing(file);
  if (S_ISLNK(status.st_mode)) fail_call(ELOOP);
  if (S_ISDIR(status.st_mode)) {
    if ((flags & O_TMPFILE) != O_TMPFILE) fail_call(EISDIR);
    return request.to_backing(overlay_.scratch().folder_for(file.name));
  }
  // Devices and pipes hold no content that could be lost.
  if (!S_ISREG(status.st_mode) || overlay_.is_private(file.backing) ||
      is_setting_of_a_process(file.backing)) {
    return request.to_backing(file.backing);
  }
  const auto only_to_read = [&] {
    Diversion diversion = request.to_backing(file.backing);
    diversion.numbers[request.row.flags] = flags & ~(O_ACCMODE | O_CREAT | O_TRUNC);
    return diversion;
  };
  if ((flags & (O_ACCMODE | O_TRUNC)) == 0) return only_to_read();
  checked(::access(file.backing.c_str(), W_OK), "cannot write to a file");
  const bool keeps_content = (flags & O_TRUNC) == 0;
  const bool may_only_read = keeps_content && (flags & O_APPEND) == 0;
  if (may_only_read && !take_from_copy_budget(status.st_size)) {
    held_read_only_.emplace(status.st_dev, status.st_ino);
    return only_to_read();
  }
  return request.to_backing(overlay_.make_private(file, keeps_content));
}

bool Diverter::take_from_copy_budget(int64_t size) {
  if (size <= kAlwaysCopiedBytes) return true;
  // An isolated process has only a few seconds, which is too short to copy a large file.
  if (isolation_ || copied_bytes_ + size > kCopyBudget) return false;
  copied_bytes_ += size;
  return true;
}

Diversion Diverter::truncate(const Request& request) {
  const Location file = locate(request, request.row.file, /*follows=*/true);
  if (file.is_anonymous && file.error == 0) return request.to_backing(file.backing);
  if (const auto mode = status_of_existing(file).st_mode; !S_ISREG(mode))
    fail_call(S_ISDIR(mode) ? EISDIR : EINVAL);
  return request.to_backing(overlay_.make_private(file, request.call.argument(1) != 0));
}

// If no private copy can take the attribute, the call reports success and does nothing.
Diversion Diverter::set_attribute(const Request& request) {
  if (request.path(request.row.file).empty()) {
    const Location file = overlay_.locate_open(request.call.thread(), request.descriptor());
    if (file.is_anonymous || overlay_.is_private(file.backing)) return {};
    return {.result = -file.error};
  }
  const Location file = locate(request, request.row.file, request.follows());
  const struct stat status = status_of_existing(file);
  if (file.is_anonymous || overlay_.is_private(file.backing))
    return request.to_backing(file.backing);
  if (!S_ISREG(status.st_mode) || status.st_size > kAlwaysCopiedBytes) return {.result = 0};
  return request.to_backing(overlay_.make_private(file, /*keeps_content=*/true));
}

Diversion Diverter::make(const Request& request, Overlay::NewFile kind) {
  const Location file = locate(request, request.row.file, /*follows=*/false);
  return to_path(request.row.file.path, overlay_.reserve(file, kind));
}

Diversion Diverter::hard_link(const Request& request) {
  const bool of_descriptor = request.path(request.row.file).empty();
  const Location file =
      of_descriptor ? overlay_.locate_open(request.call.thread(), request.descriptor())
                    : locate(request, request.row.file, (request.flags() & AT_SYMLINK_FOLLOW) != 0);
  const Location alias = locate(request, request.row.new_name, /*follows=*/false);
  const struct stat status = status_of_existing(file);
  if (S_ISDIR(status.st_mode)) fail_call(EPERM);
  if (!file.is_anonymous && !overlay_.is_private(file.backing)) {
    overlay_.add_alias(file, alias);
    return {.result = 0};
  }
  const bool is_ordinary = file.is_anonymous || S_ISREG(status.st_mode);
  const auto backing = overlay_.reserve(
      alias, is_ordinary ? Overlay::NewFile::kOrdinary : Overlay::NewFile::kLinkOrSocket);
  checked(::linkat(AT_FDCWD, file.backing.c_str(), AT_FDCWD, backing.c_str(),
                   file.is_anonymous ? AT_SYMLINK_FOLLOW : 0),
          "cannot link a file");
  return {.result = 0};
}

Diversion Diverter::rename(const Request& request) {
  // Many file systems reject the other flags too, so programs can do without them.
  if ((request.flags() & ~RENAME_NOREPLACE) != 0) fail_call(EINVAL);
  overlay_.rename(locate(request, request.row.file, /*follows=*/false),
                  locate(request, request.row.new_name, /*follows=*/false), request.flags() == 0);
  return {.result = 0};
}

Diversion Diverter::remove(const Request& request, bool is_folder) {
  overlay_.remove(locate(request, request.row.file, /*follows=*/false), is_folder);
  return {.result = 0};
}

Diversion Diverter::list(const Request& request) {
  const SystemCall& call = request.call;
  const Location folder = overlay_.locate_open(call.thread(), request.descriptor());
  const bool hides_scratch = overlay_.scratch().lies_directly_in(folder.backing);
  if (!overlay_.is_private(folder.backing) && !overlay_.time_of_change(folder.name) &&
      !hides_scratch) {
    return {};
  }
  const auto part =
      listings_.next(overlay_, folder, position_of_open(call.thread(), request.descriptor()),
                     static_cast<uint32_t>(call.argument(2)));
  if (!part) return {};
  call.write(call.argument(1), part->records);
  return {.other_call = SYS_lseek,
          .numbers = {{1, part->position}, {2, SEEK_SET}},
          .afterwards = [size = std::ssize(part->records)](int64_t moved) {
            return moved < 0 ? moved : size;
          }};
}

Diversion Diverter::get_folder(const Request& request) const {
  const Location folder = overlay_.locate_open(request.call.thread(), AT_FDCWD);
  if (!folder.is_diverted) return {};
  const auto name = folder.name + '\0';
  if (name.size() > request.call.argument(1)) fail_call(ERANGE);
  request.call.write(request.call.argument(0), name);
  return {.result = std::ssize(name)};
}

Diversion Diverter::use_socket_address(const Request& request) {
  constexpr size_t kPathOffset = offsetof(sockaddr_un, sun_path);
  const bool binds = request.row.kind == CallKind::kBind;
  sockaddr_un address{};
  const size_t size = std::min<size_t>(static_cast<uint32_t>(request.integer(2)), sizeof address);
  const auto bytes = request.call.read(request.call.argument(1), size);
  bytes.copy(reinterpret_cast<char*>(&address), size);
  const bool has_path = address.sun_family == AF_UNIX && address.sun_path[0] != '\0';
  const Location file = has_path ? overlay_.locate(request.call.thread(), AT_FDCWD,
                                                   bytes.c_str() + kPathOffset, !binds)
                                 : Location();
  if (isolation_ && !binds && (!has_path || (file.status() && !overlay_.is_private(file.backing))))
    throw CannotDivert("it was about to connect to a server");
  if (!has_path || (!binds && !file.is_diverted)) return {};
  if (!binds && !file.status()) fail_call(ENOENT);
  if (binds && file.status()) fail_call(EADDRINUSE);
  const auto path = binds ? overlay_.reserve(file, Overlay::NewFile::kLinkOrSocket) : file.backing;
  if (path.size() >= sizeof address.sun_path) fail_call(ENAMETOOLONG);
  Diversion diversion = to_path(1, bytes.substr(0, kPathOffset) + path);
  diversion.numbers[2] = diversion.paths[1].size();
  return diversion;
}

bool Diverter::is_held_read_only(const Request& request) const {
  return !held_read_only_.empty() &&
         held_read_only_.contains(identity_of_open(request.call.thread(), request.descriptor()));
}

Diversion Diverter::write(const Request& request) const {
  if (!is_held_read_only(request)) return {};
  throw CannotDivert(
      fmt::format("it was about to write into {}, which is {}",
                  overlay_.locate_open(request.call.thread(), request.descriptor()).name,
                  isolation_ ? "open in the job" : "too large to be copied for it"));
}

}  // namespace torchrepro::sandbox
