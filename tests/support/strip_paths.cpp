// Copies a capture without the folder names of the machine that recorded it, so that the copy can
// go into corpus/captures/. Usage: strip_paths FROM TO
#include <iostream>

#include "formats/facts.h"
#include "formats/file/reader.h"
#include "formats/file/writer.h"

int main(int argc, char** argv) try {
  using namespace torchrepro;
  namespace fs = std::filesystem;
  if (argc != 3) throw std::runtime_error("usage: strip_paths FROM TO");
  Capture capture = read_capture(fs::path(argv[1]));
  for (const auto key :
       {facts::kDirectory, facts::kStandardLibrary, facts::kCudnnFolders, facts::kCommand}) {
    capture.facts.erase(std::string(key));
  }
  capture.facts[std::string(facts::kProgram)] = fs::path(fact(capture, facts::kProgram)).filename();
  capture.facts[std::string(facts::kTraceback)] = fact(capture, facts::kReported);
  for (auto& frame : capture.frames) {
    const size_t package = frame.file.find("site-packages/");
    frame.file = package != std::string::npos ? frame.file.substr(package)
                                              : fs::path(frame.file).filename().string();
  }
  for (auto& loader : capture.loaders) loader.file = fs::path(loader.file).filename();
  write_capture(capture, fs::path(argv[2]));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
