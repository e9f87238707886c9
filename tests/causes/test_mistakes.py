"""Each failure that no op raised is traced to its lines, and its near misses stay silent."""

import json
from pathlib import Path

import pytest
from product import DEVICES_WITH_GPU, Product, line_of

PROGRAM = Path(__file__).parent / "mistakes.py"


@pytest.fixture(scope="module", params=DEVICES_WITH_GPU)
def recorded(request, tmp_path_factory):
    product = Product(tmp_path_factory.mktemp("mistakes"), request.param)
    captures = product.record_scenarios(PROGRAM)
    product.unplug()
    return product, captures


@pytest.fixture
def cause_of(recorded):
    product, captures = recorded
    return lambda name: json.loads(
        product.run("torchrepro", "replay", "--json", captures[name]).stdout
    )["cause"]


def line(marker):
    return line_of(PROGRAM, marker)


@pytest.mark.parametrize(
    ("name", "needed", "changed", "op"),
    [
        ("in_place", "# needs its result", "# changes that result", "aten::sigmoid"),
        ("in_place_by_optimizer", "# needs the weight", "# steps too early", "aten::addmm"),
    ],
)
def test_change_in_place_names_both_lines(cause_of, name, needed, changed, op):
    cause = cause_of(name)
    assert (cause["kind"], cause["needed_by"]["op"]) == ("changed_in_place", op)
    assert (cause["needed_by"]["line"], cause["changed_by"]["line"]) == (
        line(needed),
        line(changed),
    )
    assert cause["is_changed_by_optimizer"] == name.endswith("optimizer")


def test_second_backward_names_the_line_that_carried_the_graph(cause_of):
    cause = cause_of("carried_state")
    assert (cause["carried_by"]["line"], cause["carried_by"]["step"]) == (line("# carries"), 1)
    assert (cause["freed_by"]["line"], cause["freed_by"]["step"]) == (line("# runs the back"), 0)


def test_old_graph_is_found_behind_a_new_graph(cause_of):
    cause = cause_of("gan_without_detach")
    assert cause["freed_op"]["line"] == line("# makes the fake")
    assert cause["freed_by"]["line"] == line("# trains the critic")


def test_two_losses_of_one_graph_have_no_carrier(cause_of):
    cause = cause_of("two_losses")
    assert cause["carried_by"] is None
    assert cause["freed_op"]["line"] == line("# is shared")
    assert cause["freed_by"]["line"] == line("# frees the shared")


@pytest.mark.parametrize(
    ("how", "marker"),
    [
        ("detached", "# detaches"),
        ("grad_off", "# runs without"),
        ("not_differentiable", "# takes the classes"),
        ("rebuilt", "# rebuilds"),
    ],
)
def test_loss_without_gradient_names_the_cut(cause_of, how, marker):
    assert [(cut["how"], cut["at"]["line"]) for cut in cause_of(how)["cuts"]] == [
        (how, line(marker))
    ]


def test_loss_of_a_frozen_model_names_the_freezing(cause_of):
    cause = cause_of("all_frozen")
    assert (cause["cuts"], cause["frozen_at"]["line"]) == ([], line("# freezes all"))


@pytest.mark.parametrize(
    ("name", "holds"),
    [("in_place", "aten.sigmoid("), ("carried_state", "later.sum()"), ("grad_off", "no_grad")],
)
def test_minimize_writes_a_script_with_the_same_error(recorded, name, holds):
    product, captures = recorded
    result = product.json("minimize", captures[name], "-o", name)
    script = (product.folder / name / "repro.py").read_text()
    assert result["script_confirmed"]
    assert holds in script
    assert len(script.splitlines()) <= 8
    assert "mistakes" not in script + (product.folder / name / "report.md").read_text()


@pytest.mark.parametrize(
    ("name", "reason", "lines"),
    [
        ("frozen", "frozen", {"frozen_at": "# freezes each"}),
        (
            "other_weights",
            "other_weights",
            {
                "optimizer_weights_made_at": "# makes the old",
                "model_weights_made_at": "# makes the new",
            },
        ),
        ("cleared", "no_gradient", {}),
    ],
)
def test_job_that_cannot_learn_is_told_once(recorded, cause_of, name, reason, lines):
    product, captures = recorded
    name = f"learns_nothing_{name}"
    cause = cause_of(name)
    assert (cause["kind"], cause["reason"], cause["steps"]) == ("no_learning", reason, 10)
    assert {key: cause[key]["line"] for key in lines} == {key: line(lines[key]) for key in lines}
    assert captures.exit_codes[name] == 0
    assert sum(path.name.startswith(name) for path in product.captures()) == 1


def test_sound_jobs_stay_silent(recorded):
    _, captures = recorded
    sound = [name for name in captures.exit_codes if name.startswith("sound_")]
    assert [(captures.exit_codes[name], name in captures) for name in sound] == [(0, False)] * 5


def test_leak_has_its_line_its_rate_and_its_graph(recorded, cause_of):
    product, captures = recorded
    cause = cause_of("leak_of_graph")
    leak, wide_bytes = cause["leak"], 4 * 60_000 * 4
    assert cause["device"].startswith(product.device)
    assert (leak["since"], leak["graph_of"]["line"]) == (0, line("# is kept with"))
    assert leak["sites"][0]["made_at"]["line"] == line("# is kept with")
    assert leak["bytes_per_iteration"] == pytest.approx(wide_bytes, rel=0.01)
    assert [step for step, _ in cause["curve"]] == list(range(13))
    text = product.run("torchrepro", "replay", captures["leak_of_graph"]).stdout
    assert f"ran out of {'host' if product.device == 'cpu' else 'GPU'} memory: it leaks" in text
    assert "steps 0 to 12" in text


def test_leak_of_detached_tensors_blames_no_graph(cause_of):
    leak = cause_of("leak_of_tensors")["leak"]
    assert (leak["graph_of"], leak["sites"][0]["made_at"]["line"]) == (
        None,
        line("# makes the wide"),
    )


def test_results_of_the_last_steps_are_no_leak(cause_of):
    cause = cause_of("no_leak")
    assert (cause["leak"], cause["long_batch"], cause["fragmentation"]) == (None, None, None)


def test_tensor_that_grows_in_each_step_is_a_leak(cause_of):
    leak = cause_of("leak_in_one_tensor")["leak"]
    assert (leak["bytes_per_iteration"], leak["since"]) == (20_000, None)
    assert leak["sites"][0]["made_at"]["line"] == line("# joins")


@pytest.mark.parametrize("name", ["steady_queue", "steady_preloaded_data"])
def test_kept_tensors_that_do_not_grow_are_no_leak(recorded, cause_of, name):
    product, captures = recorded
    assert (cause_of(name)["leak"], cause_of(name)["steady_bytes"]) == (None, 20 * 20_000)
    assert "does not fit beside" in product.run("torchrepro", "replay", captures[name]).stdout


@pytest.mark.parametrize("name", ["last_batch_in_batch_norm", "last_batch_and_harmless_squeeze"])
def test_last_batch_of_one_alone_blames_no_line(cause_of, name):
    cause = cause_of(name)
    assert (cause["first_at"], cause["samples"], cause["samples_before"]) == (None, 1, 4)


def test_first_shape_that_departs_is_named(cause_of):
    cause = cause_of("last_batch_of_one")
    assert cause["first_at"]["line"] == line("# drops too much")
    assert cause["first"] == {"shape": [], "shape_before": [4]}
    assert (cause["samples"], cause["samples_before"]) == (1, 4)


def test_shapes_that_follow_the_batch_do_not_depart(cause_of):
    cause = cause_of("last_batch_and_fixed_size")
    assert (cause["first_at"], cause["samples"], cause["samples_before"]) == (None, 2, 4)
    assert cause_of("same_shapes_and_bad_label") is None
