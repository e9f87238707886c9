"""The files that `minimize` writes hold no text from the job, and replace no file of the user."""

import os
import shutil

import pytest
from product import BUILD, CORPUS, unpacked_trace

SCENARIOS = "private_words.py"
LABEL = CORPUS / "captures" / "label_equals_class_count.v1.repro"
TOKEN = CORPUS / "captures" / "gpt2_pad_token.cuda.repro"
RESULTS = ["min.repro", "report.md", "repro.cpp", "repro.py"]
OUT_OF_BOUNDS = "Target 7 is out of bounds."
TOO_MANY_SUBSCRIPTS = (
    "einsum(): the number of subscripts in the equation (6) does not match the number of "
    "dimensions (1) for operand 0 and no ellipsis was given"
)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("name", "device", "in_script", "reported"),
    [
        ("secret_class", "cpu", "nll_loss(", OUT_OF_BOUNDS),
        ("secret_around_the_error", "cpu", "nll_loss(", f"RuntimeError: {OUT_OF_BOUNDS}"),
        (
            "secret_around_the_error",
            "cuda",
            "nll_loss(",
            "RuntimeError: CUDA error: device-side assert triggered",
        ),
        ("secret_inside_a_cuda_error", "cuda", "nll_loss(", "RuntimeError"),
        ("secret_at_a_nan", "cpu", "log makes -inf", "FloatingPointError"),
        ("secret_assertion", "cpu", '"the_assertion_failed"', "RuntimeError"),
        ("secret_equation", "cpu", '"abcdbe,f->f"', f"RuntimeError: {TOO_MANY_SUBSCRIPTS}"),
        ("secret_choice", "cpu", '"text_left_out"', "RuntimeError"),
        (
            "secret_beside_a_known_choice",
            "cpu",
            '"amax"',
            "RuntimeError: index 9 is out of bounds for dimension 0 with size 3",
        ),
        ("secret_names", "cpu", "embedding(", "IndexError: index out of range in self"),
        ("secret_version", "cpu", "nll_loss(", f"IndexError: {OUT_OF_BOUNDS}"),
    ],
)
def test_only_words_of_pytorch_are_written(product, scenarios, name, device, in_script, reported):
    capture = scenarios(device)[name]
    assert b"secret" in unpacked_trace(capture)
    assert product.json("minimize", capture, "-o", "min")["script_confirmed"]
    written = contents(product.folder / "min")
    assert sorted(written) == RESULTS
    assert in_script in written["repro.py"].decode()
    assert product.replay("min/min.repro")["reported"] == reported
    written["unpacked"] = unpacked_trace(product.folder / "min" / "min.repro")
    for private in (b"secret", b"private_words", b"pytest-"):
        assert [file for file, content in written.items() if private in content.lower()] == []


def test_custom_op_keeps_its_name_and_loses_its_texts(product):
    library = BUILD / "libcustom_ops.so"
    product.record_code(
        f"import torch\ntorch.ops.load_library({str(library)!r})\n"
        "torch.ops.faulty.reach_out(torch.zeros(3), 'secret_file')"
    )
    result = product.run("torchrepro", "minimize", "out", "-o", "min", "--load", library)
    assert "Left from your job: the name of faulty::reach_out." in result.stdout
    written = b"".join(contents(product.folder / "min").values())
    written += unpacked_trace(product.folder / "min" / "min.repro")
    assert b"faulty::reach_out raises an error" in written
    assert [word for word in (b"secret_file", b"socket") if word in written] == []


def minimize_into(product, capture, *flags):
    return product.json("minimize", capture, *flags)["folder"]


def test_only_unchanged_results_of_the_same_capture_are_replaced(product):
    assert minimize_into(product, LABEL, "-o", "min") == "min"
    (product.folder / "min" / "repro.cpp").unlink()
    (product.folder / "min" / "notes.txt").write_text("mine")
    assert minimize_into(product, LABEL, "-o", "min") == "min"
    first = contents(product.folder / "min")
    assert sorted(first) == sorted([*RESULTS, "notes.txt"])

    result = product.run("torchrepro", "minimize", TOKEN, "-o", "min")
    assert "so the results go to min/torchrepro-min\n" in result.stderr
    assert contents(product.folder / "min") == first
    assert product.failure("min/torchrepro-min")["op"] != product.failure("min")["op"]

    with (product.folder / "min" / "repro.cpp").open("a") as file:
        file.write("// My own note.\n")
    edited = contents(product.folder / "min")
    assert minimize_into(product, LABEL, "-o", "min") == "min/torchrepro-min-2"
    assert contents(product.folder / "min") == edited


def test_files_and_links_of_the_user_are_left_alone(product):
    shutil.copy(LABEL, product.folder / "run.1.repro")
    folders = [product.folder / f"run.1-min{suffix}" for suffix in ("", "-2", "-3")]
    folders[0].mkdir()
    (folders[0] / "repro.py").write_text("mine")
    folders[1].mkdir()
    (folders[1] / "report.md").symlink_to("../absent.md")
    folders[2].write_text("a file")
    assert minimize_into(product, "run.1.repro") == "run.1-min-4"
    assert contents(folders[0]) == {"repro.py": b"mine"}
    assert os.listdir(folders[1]) == ["report.md"]
    assert not (folders[1] / "report.md").exists()


def test_folder_keeps_the_dots_in_its_name(product):
    (product.folder / "lr0.1").mkdir()
    shutil.copy(LABEL, product.folder / "lr0.1")
    assert minimize_into(product, "lr0.1") == "lr0.1-min"


def test_unwritable_folder_is_reported_before_the_search(product):
    (product.folder / "file").touch()
    result = product.run("torchrepro", "minimize", LABEL, "-o", "file/min")
    assert (result.returncode, result.stdout) == (2, "")
    assert "cannot write the results in file/min: Not a directory" in result.stderr
