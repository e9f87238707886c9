#pragma once

#include <ATen/core/stack.h>

#include <nlohmann/json.hpp>

#include "replayer/engine/memory.h"

// Runs a capture's Triton kernels on the CPU, in Triton's interpreter, with every access checked.
//
// A kernel's source is Python code from the capture, so nothing runs unless the command has called
// `trust_triton_source`. Each replay's child process then starts a helper process, which is the
// package python/torchrepro/_triton_helper. The two share a socket, and a file with the tensors.
namespace torchrepro {

// `python` is the interpreter for the helper. `seconds` is how long one replay, or one search
// for a stray access, may spend in kernels. Call the function before any child is started.
void trust_triton_source(const std::string& python, double seconds);
bool is_triton_source_trusted();

// Returns whether the op is a Triton launch, and the capture has all that is needed to repeat it.
bool is_repeatable_triton_launch(const Capture& capture, const Op& op);

inline bool can_run_triton(const Capture& capture, const Op& op) {
  return is_triton_source_trusted() && is_repeatable_triton_launch(capture, op);
}

// Returns an argument of a Triton kernel that is no tensor as a Python expression.
std::string triton_expression(const Value& argument);

namespace replayer {

// Starts the helper, if the capture has trusted kernels. Call it before the child is confined.
void start_triton_helper(const Capture& capture);

// Runs a launch on the tensors in the memory, and returns the op's results. Throws Unavailable if
// an input is unknown, or if the kernel cannot be interpreted in time.
torch::jit::Stack run_triton(const Capture& capture, const Op& op, Memory& memory);

// Looks for an access outside a tensor. With `shrinks`, it also makes
// the launch as small as it can. Returns the answer of search.py, or throws Unavailable.
nlohmann::json search_triton(const Capture& capture, const Op& op, Memory& memory, bool shrinks);

}  // namespace replayer
}  // namespace torchrepro
