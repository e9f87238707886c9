#pragma once

#include "replayer/report/report.h"
#include "replayer/report/text_block.h"

// Renders samples and their DataLoaders as terminal text, for report_text.cpp and `scan`.
namespace torchrepro {

// "ImageFolder[148], ImageFolder[203]", or "item 43 of ClickLog" for an iterable dataset.
std::string list_samples(const SampleList& samples);

// `ImageFolder[148] = train/unsorted/0412.jpg, class "unsorted"`. Further lines give the sample's
// fields, and how it differs from the other samples.
std::string describe_sample(const DatasetReport& dataset, const SampleReport& report);

// "train.py:20  loader = DataLoader(data)", or an empty text if the line is not known.
std::string describe_loader(const LoaderReport& loader);

// Adds the suspects, a description of each blamed sample, and the DataLoader that returned them.
void add_samples(TextBlock& block, const DataReport& data);

}  // namespace torchrepro
