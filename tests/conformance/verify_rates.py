"""Measures the false alarms of `verify`, and how many planted faults it finds.

It judges step 1 of the benchmark's workloads and of the corpus in each precision, and OpInfo's
float32 samples on the CPU. It fails if a rate misses its bar.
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
    lines = subprocess.check_output([DRIVER, mode, *captures], text=True).splitlines()
    counts = dict(map(json.loads, lines))
    for name, one in counts.items():
        for alarm in one["alarms"] if one else ["the verification did not finish"]:
            print(f"  {name}: {alarm}")
    finished = [one for one in counts.values() if one]
    checked, skipped = (sum(one[key] for one in finished) for key in ("checked", "skipped"))
    alarms = sum(len(one["alarms"]) for one in finished) + len(counts) - len(finished)
    print(
        f"{len(counts)} captures: {checked} ops checked, {skipped} skipped, {alarms} false alarms"
    )
    return finished, alarms


def measure_jobs(folder, device, names):
    captures = record(folder, ["--at-step", "1"], HERE / "half_precision_jobs.py", device, *names)
    steps = [path for path in captures if "requested_step" in torchrepro.load(path).facts]
    counts, alarms = judge("cpu" if device == "cpu" else "gpu", steps)
    found, planted = defaultdict(Counter), defaultdict(Counter)
    for one in counts:
        for dtype, faults in one["planted"].items():
            for fault, (seen, count) in faults.items():
                found[dtype][fault] += seen
                planted[dtype][fault] += count
    for dtype, faults in sorted(planted.items()):
        rates = [f"{fault} {found[dtype][fault] / count:.1%}" for fault, count in faults.items()]
        print(f"{dtype}, {faults.total()} planted faults found: {', '.join(rates)}")
    share = sum(map(Counter.total, found.values())) / sum(map(Counter.total, planted.values()))
    print(f"all planted faults found: {share:.1%}")
    return alarms == 0 and share >= 0.95


def measure_opinfo(folder, share):
    captures = record(folder, ["--full"], HERE / "job.py", share, "0")
    manifest = map(json.loads, (folder / "manifest.jsonl").read_text().splitlines())
    samples = sum(len(entry["samples"]) for entry in manifest if entry["kind"] == "samples")
    _, alarms = judge("cpu", [path for path in captures if path.name.startswith("samples")])
    print(f"OpInfo: {alarms} false alarms in {samples} samples ({alarms / samples:.3%})")
    return alarms <= 0.001 * samples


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
