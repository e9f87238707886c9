// The host memory that holds the bytes of device memory, and the ways in which another process can
// reach it. The API functions call this code under the runtime's lock. Failures throw CUDA's error.
//
// A process keeps all its memory on one GPU in one sparse file with no name. Each allocation takes
// a new range of that file: a header page, and then the bytes. Freeing punches a hole there.
#pragma once

#include <memory>

#include "ledger.h"

namespace simcuda {

// Where an allocation lies. This is the content of an IPC handle.
struct Location {
  FileId file;
  off_t offset = 0;  // The offset of the header.
  pid_t process = 0;
  int descriptor = -1;  // The file's descriptor in that process.
};

// One allocation, or this process's view of another process's allocation. A forked child does not
// inherit the memory, and it does not count against RLIMIT_DATA.
class Backing {
 public:
  static std::shared_ptr<Backing> allocate(int gpu, size_t size);

  // Fails if the owner has freed the allocation or has exited, and in the owner itself.
  static std::shared_ptr<Backing> open(const Location& location);

  // Takes a result of `export_descriptor`, which the caller may close afterwards.
  static std::shared_ptr<Backing> import_descriptor(int descriptor);

  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;
  ~Backing();

  char* bytes() const;
  size_t size() const { return size_; }
  int gpu() const { return gpu_; }

  // Lets other processes open the allocation. The location does not keep the memory alive.
  Location publish();

  // Returns a new descriptor. The memory lives as long as that descriptor or a view made from it.
  int export_descriptor();

 private:
  Backing(char* mapping, size_t size, int gpu) : mapping_(mapping), size_(size), gpu_(gpu) {}

  char* mapping_;
  size_t size_;
  int gpu_;
  bool is_owner_ = false;
  Location location_;  // Empty for a view, and for memory that has no file.
};

// Frees the allocations that their owner had given up while a descriptor still held them.
void reclaim_exported_memory();

// Maps host memory that a forked child does not inherit and RLIMIT_DATA does not count.
char* map_anonymous(size_t size, int protection);

}  // namespace simcuda
