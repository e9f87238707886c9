"""Measures how often `verify` blames a correct op, and how many planted errors it finds.

The program verifies step 1 of the benchmark's workloads and of the corpus in each precision, and
OpInfo's float32 samples on the CPU. It fails if `verify` blames any correct op, or finds under 95%
of the planted errors.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import torchrepro

HERE = Path(__file__).resolve().parent
DRIVER = HERE.parent.parent / "build" / "verify_rates"
TORCHREPRO = Path(sys.executable).with_name("torchrepro")


def record(folder, flags, *job):
    command = [TORCHREPRO, "record", *flags, "-o", "out", "--", sys.executable, *job]
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return sorted((folder / "out").glob("*.repro"))


def judge(mode, captures):
    """Returns the counts of each capture that was verified, and the number of false positives."""
    lines = subprocess.check_output([DRIVER, mode, *captures], text=True).splitlines()
    counts = dict(map(json.loads, lines))
    for name, one in counts.items():
        for blamed in one["false_positives"] if one else ["the verification did not finish"]:
            print(f"  {name}: {blamed}")
    finished = [one for one in counts.values() if one]
    checked, skipped = (sum(one[key] for one in finished) for key in ("checked", "skipped"))
    false_positives = (
        sum(len(one["false_positives"]) for one in finished) + len(counts) - len(finished)
    )
    print(f"{len(counts)} captures: {checked} ops checked, {skipped} skipped", end=", ")
    print(f"{false_positives} false positives")
    return finished, false_positives


def measure_jobs(folder, device, names):
    captures = record(folder, ["--at-step", "1"], HERE / "half_precision_jobs.py", device, *names)
    steps = [path for path in captures if "requested_step" in torchrepro.load(path).facts]
    counts, false_positives = judge("cpu" if device == "cpu" else "gpu", steps)
    found, planted = defaultdict(Counter), defaultdict(Counter)
    for one in counts:
        for dtype, kinds in one["planted"].items():
            for kind, (seen, count) in kinds.items():
                found[dtype][kind] += seen
                planted[dtype][kind] += count
    for dtype, kinds in sorted(planted.items()):
        rates = [f"{kind} {found[dtype][kind] / count:.1%}" for kind, count in kinds.items()]
        print(f"{dtype}, {kinds.total()} planted errors found: {', '.join(rates)}")
    share = sum(map(Counter.total, found.values())) / sum(map(Counter.total, planted.values()))
    print(f"all planted errors found: {share:.1%}")
    return false_positives == 0 and share >= 0.95


def measure_opinfo(folder, share):
    captures = record(folder, ["--full"], HERE / "job.py", share, "0")
    manifest = map(json.loads, (folder / "manifest.jsonl").read_text().splitlines())
    samples = sum(len(entry["samples"]) for entry in manifest if entry["kind"] == "samples")
    with_samples = [path for path in captures if path.name.startswith("samples")]
    _, false_positives = judge("cpu", with_samples)
    print(f"OpInfo: {false_positives} false positives in {samples} samples")
    return false_positives == 0 and samples > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", nargs="+", default=[], help="default: all")
    parser.add_argument("--opinfo", default="1", help="the share of the database (default: 1)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as jobs, tempfile.TemporaryDirectory() as opinfo:
        passed = measure_jobs(Path(jobs), arguments.device, arguments.jobs)
        passed &= arguments.opinfo == "0" or measure_opinfo(Path(opinfo), arguments.opinfo)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
