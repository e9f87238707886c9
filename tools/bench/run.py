"""Prints the tables of docs/performance.md."""

import argparse

import analysing
import footprint
import instructions
import minimizing
import rescuing
import scaling
import scanning
import step_time
import waiting

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "parts",
    nargs="*",
    help="any of: steps compiled instructions waits device memory rescue scaling analyses scan "
    "minimize (default: all)",
)
parser.add_argument("--starts", type=int, default=8, help="for the step times (default: 8)")
parser.add_argument("--turns", type=int, default=15, help="in each start (default: 15)")
parser.add_argument(
    "--cuda", action="store_true", help="for the step times and the analyses: use a GPU"
)
parser.add_argument("--workloads", nargs="+", help="for the step times (default: all)")
parser.add_argument(
    "--millions",
    nargs="+",
    type=int,
    choices=sorted({size for sizes in analysing.SIZES.values() for size in sizes}),
    help="for the analyses: the models' parameter counts (default: two, ten times apart)",
)
arguments = parser.parse_args()
device = "cuda" if arguments.cuda else "cpu"
step_times = (device, arguments.starts, arguments.turns, arguments.workloads)
parts = {
    "steps": lambda: step_time.report(*step_times),
    "compiled": lambda: step_time.report(*step_times, compiled=True),
    "instructions": instructions.report,
    "waits": waiting.report,
    "device": footprint.report_device,
    "memory": footprint.report_memory,
    "rescue": rescuing.report,
    "scaling": scaling.report,
    "analyses": lambda: analysing.report(device, arguments.millions),
    "scan": scanning.report,
    "minimize": minimizing.report,
}
if unknown := set(arguments.parts) - parts.keys():
    parser.error(f"no such part: {', '.join(unknown)}")
for name in arguments.parts or parts:
    parts[name]()
