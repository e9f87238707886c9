"""Checks the recorder and the replayer against PyTorch's OpInfo database.

Usage: run.py [SHARE [SEED]]

Every float32 CPU sample is recorded, written, read, replayed and compared bit for bit. An error in
a backend op must replay with its message, and any other error must do so or blame no op. The run
fails on any exception that is not listed below. SHARE picks a random part of the database.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

HERE = Path(__file__).resolve().parent
DRIVER = HERE.parent.parent / "build" / "conformance_driver"
TORCHREPRO = Path(sys.executable).with_name("torchrepro")
# The verdicts on a sample. "lost" means that the capture lacks it, and driver.cpp gives the others.
WORST_FIRST = ["differs", "unknown", "lost", "saved", "identical"]
# The samples of these ops may differ. With the `gelsy` driver, torch itself returns other bits from
# one call to the next.
NOT_DETERMINISTIC = {"linalg.lstsq", "linalg.lstsq.grad_oriented"}
# These ops return uninitialised memory, so their samples are not compared.
UNINITIALISED = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}


def record_and_replay(folder, share, seed):
    job = [sys.executable, HERE / "job.py", share, seed]
    recorded = subprocess.run(
        [TORCHREPRO, "record", "--full", "-o", "out", "--", *job],
        cwd=folder,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if recorded.returncode != 0:
        sys.exit(recorded.stderr[-3000:])
    lines = subprocess.check_output([DRIVER, *(folder / "out").glob("*.repro")], text=True)
    manifest = map(json.loads, (folder / "manifest.jsonl").read_text().splitlines())
    return list(manifest), dict(map(json.loads, lines.splitlines()))


def judge_samples(entries, results):
    total, by_op = Counter(), defaultdict(Counter)
    for entry in entries:
        if entry["op"] in UNINITIALISED:
            continue
        verdicts = defaultdict(list)
        for sample, verdict in results.get(entry["capture"], []):
            verdicts[sample].append(verdict)
        for sample in entry["samples"]:
            worst = min(verdicts[sample] or ["lost"], key=WORST_FIRST.index)
            total[worst] += 1
            if worst != "identical":
                by_op[entry["op"]][worst] += 1
    for op, counts in by_op.items():
        print(f"  {op}: {dict(counts)}")
    unexpected = [
        op
        for op, counts in by_op.items()
        if op not in NOT_DETERMINISTIC or set(counts) != {"differs"}
    ]
    share = total["identical"] / total.total()
    print(
        f"samples: {total['identical']} of {total.total()} bit-identical "
        f"({share:.2%}); {dict(total)}"
    )
    if unexpected:
        print(f"not among the known exceptions: {', '.join(unexpected)}")
    return not unexpected


def judge_errors(entries, results):
    counts = Counter()
    for entry in entries:
        replayed = results.get(entry["capture"])
        if replayed == entry["message"]:
            verdict = "same"
        else:
            verdict = "not blamed" if replayed is None else "other message"
        counts[entry["backend"], verdict] += 1
        if verdict == "other message" or (entry["backend"] and verdict != "same"):
            print(f"  {entry['op']}: {entry['message'][:100]!r} replays as {replayed!r}")
    in_backend = sum(count for (backend, _), count in counts.items() if backend)
    same, innocent = counts[True, "same"], counts[False, "other message"]
    print(f"errors in a backend op: {same} of {in_backend} replay with the same message")
    print(
        f"errors above the backend: {counts.total() - in_backend}, "
        f"of which {innocent} blame an innocent op"
    )
    return same == in_backend > 0 and innocent == 0


def main():
    share, seed = [*sys.argv[1:], *["1", "0"][len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as folder:
        manifest, results = record_and_replay(Path(folder), share, seed)
    samples = judge_samples([entry for entry in manifest if entry["kind"] == "samples"], results)
    errors = judge_errors([entry for entry in manifest if entry["kind"] == "error"], results)
    crashes = [entry["op"] for entry in manifest if entry["kind"] == "crash"]
    if crashes:
        print(f"crashed while being recorded: {', '.join(crashes)}")
    return 0 if samples and errors and not crashes else 1


if __name__ == "__main__":
    sys.exit(main())
