// Counts the memory and the contexts on each GPU. The API functions call this code under the
// runtime's lock. A `gpu` is a number of the machine, whatever CUDA_VISIBLE_DEVICES says.
//
// Each process has the GPUs to itself and its contexts cost nothing, unless SIMCUDA_SHARED names a
// folder. All processes that name the same folder then share the GPUs.
#pragma once

#include <sys/types.h>

#include <cstddef>

namespace simcuda {

size_t device_capacity();
size_t free_bytes(int gpu);

// These functions throw if the GPU has no room, or is exclusive to another process.
void charge(int gpu, size_t size);
void charge_context(int gpu);

void refund(int gpu, size_t size);
void refund_context(int gpu);

struct FileId {
  dev_t device = 0;
  ino_t inode = 0;

  bool operator==(const FileId&) const = default;
};

// Names the file that holds this process's memory on a GPU. After the process has died, the ranges
// of that file that are still locked count as used.
void note_memory_file(int gpu, FileId file);

}  // namespace simcuda
