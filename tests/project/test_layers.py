"""Each folder includes only the folders below it, as the table in docs/architecture.md says."""

import re

import pytest
import torch
from product import TESTS

ROOT = TESTS.parent
GROUND = ["base/", "formats/", "pytorch/ops/", "pytorch/device/"]
JOURNAL = [*GROUND, "recorder/journal/"]
ENCODING = [*JOURNAL, "recorder/encoding/"]
SNAPSHOTS = [*ENCODING, "recorder/snapshots/"]
RECORDING = [*SNAPSHOTS, "recorder/triggers/", "recorder/recording", "recorder/set_up"]
RECORDER = [*RECORDING, "recorder/active_recording", "recorder/interception/"]
SERVICE = [*RECORDER, "recorder/service/"]
ENGINE = [*GROUND, "base/sandbox/", "replayer/engine/", "replayer/engine/options"]
FILES = ["formats/file/", "formats/sample_messages", "formats/completion"]
ANALYSIS = [*ENGINE, *FILES, "replayer/analysis/"]

# A file belongs to the layer with the longest key that its path starts with.
MAY_INCLUDE = {
    "base/": [],
    "base/sandbox/": ["base/"],
    "formats/": ["base/"],
    "formats/file/": ["base/", "formats/"],
    "formats/sample_messages": ["base/", "formats/", "formats/file/"],
    "formats/completion": ["formats/", "formats/sample_messages"],
    "pytorch/compat": [],
    "pytorch/ops/": ["base/", "formats/", "pytorch/compat"],
    "pytorch/device/": ["base/", "formats/", "pytorch/compat"],
    "recorder/collation/": ["base/", "formats/"],
    "recorder/journal/": GROUND,
    "recorder/encoding/": JOURNAL,
    "recorder/snapshots/": ENCODING,
    "recorder/triggers/": SNAPSHOTS,
    "recorder/set_up": GROUND,
    "recorder/recording": RECORDING,
    "recorder/active_recording": RECORDING,
    "recorder/interception/": RECORDER,
    "recorder/service/": RECORDER,
    "recorder/": SERVICE,
    "recorder/cpp_api/": [*GROUND, "recorder/"],
    "recorder/collector/": [*JOURNAL, *FILES, "base/sandbox/"],
    "replayer/doctor/": ["base/", "base/sandbox/", "formats/", "pytorch/device/"],
    "replayer/engine/options": ["base/", "formats/"],
    "replayer/engine/": ENGINE,
    "replayer/scanner/": [*ENGINE, "formats/sample_messages"],
    "replayer/analysis/": [*ANALYSIS, "replayer/doctor/"],
    "replayer/python_runner/": ANALYSIS,
    "replayer/report/": [
        "base/",
        "formats/",
        "pytorch/ops/",
        "replayer/engine/options",
        "replayer/analysis/",
    ],
    "minimizer/": [*ANALYSIS, "replayer/python_runner/"],
    # The program never records, so it uses only the recorder's journal and collector.
    "cli/": [
        *ANALYSIS,
        *("recorder/journal/", "recorder/collector/", "minimizer/"),
        *(f"replayer/{name}/" for name in ("doctor", "python_runner", "report", "scanner")),
    ],
    # Every job loads this module, so it must not link the analyses or the code for capture files.
    "python/native/": [*SERVICE, "base/sandbox/", "recorder/", "recorder/collation/"],
    "python/samples/": [*ENGINE, *FILES, "replayer/scanner/", "python/native/"],
}
SOURCES = [
    path.relative_to(ROOT).as_posix()
    for folder in {layer.partition("/")[0] for layer in MAY_INCLUDE}
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".h", ".c", ".cpp")
]


def layer_of(path):
    return max((layer for layer in MAY_INCLUDE if path.startswith(layer)), key=len)


def strings_in(source):
    code = re.sub(r"(^|\s)//.*|#include .*", "", (ROOT / source).read_text())
    return re.findall(r'"((?:[^"\\\n]|\\.)*)"', code)


@pytest.mark.parametrize("layer", MAY_INCLUDE)
def test_layer_includes_only_the_layers_below_it(layer):
    sources = [source for source in SOURCES if layer_of(source) == layer]
    assert sources
    forbidden = [
        (source, header)
        for source in sources
        for header in re.findall(r'#include "(.+)"', (ROOT / source).read_text())
        if header in SOURCES and layer_of(header) not in (layer, *MAY_INCLUDE[layer])
    ]
    assert forbidden == []


def test_each_folder_of_the_recorder_and_the_replayer_is_a_documented_layer():
    architecture = (ROOT / "docs" / "architecture.md").read_text()
    folders = set(re.findall(r"^(recorder|replayer)/(\w+)/", "\n".join(SOURCES), re.MULTILINE))
    assert ("recorder", "journal") in folders
    for parent, name in folders:
        assert f"{parent}/{name}/" in MAY_INCLUDE
        assert f"`{name}/`" in architecture


def test_only_the_tables_of_ops_name_an_op():
    # A name of one word, such as "index" or "mean", is as likely to be a key or a parameter.
    registered = (name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names())
    names = {name.removeprefix("aten::") for name in registered if "_" in name} - {"pin_memory"}
    found = {
        (source, text)
        for source in SOURCES
        for text in strings_in(source)
        if text in names or re.match(r"(aten|c10d|prim)::", text)
    }
    assert ("pytorch/ops/checks.cpp", "nll_loss_forward") in found
    assert [one for one in found if layer_of(one[0]) != "pytorch/ops/"] == []
