#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>
#include <utility>

// Helpers for files and descriptors, for any process and thread. A failed system call throws
// std::system_error.
namespace torchrepro {

// Identifies an open file by its device and inode. Both are 0 for a descriptor that is not open.
using FileIdentity = std::pair<uint64_t, uint64_t>;
FileIdentity identity_of(int descriptor);

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// Owns a descriptor inside the job's process. The job may close the descriptor and open another
// file under the same number, so each use first checks that the number still refers to our file.
class GuardedDescriptor {
 public:
  GuardedDescriptor() = default;
  // Moves the descriptor to a high number, because programs choose low numbers by hand.
  explicit GuardedDescriptor(Descriptor descriptor);
  GuardedDescriptor(GuardedDescriptor&&) noexcept = default;
  GuardedDescriptor& operator=(GuardedDescriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    std::swap(identity_, other.identity_);
    return *this;
  }
  GuardedDescriptor(const GuardedDescriptor&) = delete;
  GuardedDescriptor& operator=(const GuardedDescriptor&) = delete;
  ~GuardedDescriptor() {
    if (get() < 0) descriptor_.release();
  }

  // Returns the descriptor's number, or -1 once the job has closed it.
  [[nodiscard]] int get() const;

 private:
  Descriptor descriptor_;
  FileIdentity identity_;
};

// Returns the result of a system call. If the result is negative, throws std::system_error with
// errno and the action.
int64_t checked(int64_t result, std::string_view action);

enum class OnExec : uint8_t { kClose, kInherit };
// Creates an empty file that lives only in memory. The name shows in /proc.
Descriptor memory_file(const char* name, OnExec on_exec = OnExec::kClose);

// Creates an empty file in this folder that has no name, and so vanishes when it is closed.
Descriptor nameless_file(
    const std::filesystem::path& folder = std::filesystem::temp_directory_path());

void write_fully(int descriptor, std::span<const std::byte> bytes);

// Fills `into` from this offset of a file. Throws if the file is too short.
void read_fully(int descriptor, int64_t offset, std::span<std::byte> into);

// Returns the whole content of a regular file, whatever the descriptor's position.
std::string read_whole(int descriptor);

// A file that only its owner can read. The file is written under a temporary name, and gets its
// final name when it is published. The destructor removes a file that was not published.
class PendingFile {
 public:
  explicit PendingFile(const std::filesystem::path& folder);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  [[nodiscard]] int descriptor() const { return descriptor_.get(); }

  // Gives the file its final name, and replaces any file of that name.
  void publish(const std::filesystem::path& path);

  // Gives the file a final name that is not in use, by adding "-2", "-3" and so on to the stem if
  // needed. Returns that name.
  std::filesystem::path publish_beside(const std::filesystem::path& path);

 private:
  std::filesystem::path temporary_;
  Descriptor descriptor_;
};

// Creates or replaces the file atomically. Only its owner can read the file.
void write_text_file(const std::filesystem::path& path, std::string_view text);

// Returns the folder that holds this path, or "." for a bare name.
std::filesystem::path folder_of(const std::filesystem::path& path);

}  // namespace torchrepro
