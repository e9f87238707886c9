"""The folders keep to the table in docs/architecture.md."""

import re

import pytest
import torch
from product import TESTS

ROOT = TESTS.parent
MAY_INCLUDE = {
    "base": [],
    "sandbox": ["base"],
    "formats": ["base"],
    "ops": ["base", "compat", "formats"],
    "device": ["base", "compat", "formats"],
    "doctor": ["base", "formats", "device", "sandbox"],
    "recorder": ["base", "formats", "ops", "device"],
    "replayer": ["base", "formats", "ops", "device", "sandbox"],
    "scanner": ["base", "formats", "ops", "replayer"],
    "analysis": ["base", "formats", "ops", "device", "sandbox", "replayer", "doctor"],
    "report": ["base", "formats", "ops", "analysis"],
    "minimizer": ["base", "formats", "ops", "sandbox", "replayer", "analysis"],
}
OUTSIDE_OPS = [folder for folder in [*MAY_INCLUDE, "cli", "python", "library"] if folder != "ops"]


def sources_in(folder, patterns=("*.h", "*.cpp")):
    paths = [path for pattern in patterns for path in (ROOT / folder).rglob(pattern)]
    assert paths
    return paths


def strings_in(path):
    code = re.sub(r"(^|\s)//.*|#include .*", "", path.read_text())
    return re.findall(r'"((?:[^"\\\n]|\\.)*)"', code)


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_folder_includes_only_those_below_it(folder):
    included = {
        name
        for path in sources_in(folder)
        for name in re.findall(r'#include "(\w+)/', path.read_text())
    }
    assert folder in included
    assert included - {folder, *MAY_INCLUDE[folder]} == set()


def test_only_ops_names_an_op():
    # A name of one word, such as "index" or "mean", is as likely to be a key or a parameter.
    registered = (name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names())
    names = {name.removeprefix("aten::") for name in registered if "_" in name} - {"pin_memory"}

    def naming_ops(folder):
        return {
            (path.name, text)
            for path in sources_in(folder)
            for text in strings_in(path)
            if text in names or re.match(r"(aten|c10d|prim)::", text)
        }

    assert ("checks.cpp", "nll_loss_forward") in naming_ops("ops")
    assert set().union(*map(naming_ops, OUTSIDE_OPS)) == set()
