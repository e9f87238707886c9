#pragma once

#include "replayer/analysis/diagnosis.h"
#include "replayer/report/layout.h"

// Samples and their loaders in words, for explanation.cpp and for `scan`.
namespace torchrepro {

// "ImageFolder[148]", "item 43 of ClickLog". The loader may be null.
std::string name_sample(const Loader* loader, int64_t index);
std::string list_samples(const Loader* loader, const std::vector<int64_t>& samples);

// `ImageFolder[148] = train/unsorted/0412.jpg, class "unsorted"`, and further lines with its fields
// and what sets it apart.
std::string describe_sample(const Capture& capture, const Loader* loader,
                            const SampleDescription& sample);

// "train.py:20  loader = DataLoader(data)". Empty if it is not known.
std::string describe_loader(const Capture& capture, const Loader& loader);

// The suspects, what each sample is, and which loader gave it.
void add_samples(Explanation& explanation, const Capture& capture, const Diagnosis& diagnosis);

// The command that lists all such samples, with what it does. Empty if it may not apply.
std::string describe_scan_command(const Capture& capture, const Diagnosis& diagnosis,
                                  const std::string& path);

}  // namespace torchrepro
