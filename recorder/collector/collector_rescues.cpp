// The part of the Collector that rescues the training state of a failed job.

#include "recorder/collector/collector.h"

namespace torchrepro::collector {

void Collector::rescue(Process& /*process*/, LiveProcess& /*live*/,
                       const CaptureWriter::Written* /*capture*/) {}

}  // namespace torchrepro::collector
