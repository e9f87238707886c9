"""Changes the files of the current folder in many ways, and prints what it sees after each.

With the argument `prepare`, the program only makes the files that it starts from.
"""

import ctypes
import fcntl
import importlib.util
import logging
import mmap
import multiprocessing
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

changes = []
change = changes.append


def prepare():
    for name in ["run/old", "run/deep/er", "empty", "many", "moved/inner"]:
        os.makedirs(name)
    names = "model.pt log mapped cut mode times gone a b linked by_fd by_shell lock inherited"
    for name in [*names.split(), "run/old/1", "run/deep/er/2", "moved/inner/3"]:
        Path(name).write_text(f"old {name}")
    for number in range(1500):
        Path(f"many/a long name for file number {number}").touch()
    os.symlink("model.pt", "latest")
    os.symlink(os.path.abspath("run"), "runs")
    with sqlite3.connect("study.db") as study:
        study.execute("create table trials as select 1 as loss")


def tree(top="."):
    return sorted(
        os.path.join(folder, name)
        for folder, folders, files in os.walk(top)
        for name in folders + files
        if "many" not in folder
    )


def error_of(function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return type(error).__name__, error.errno
    return None


@change
def overwrite_through_a_link():
    Path("latest").write_text("new")
    return Path("model.pt").read_text(), os.readlink("latest"), os.stat("latest").st_size


@change
def append():
    logging.FileHandler("log").emit(logging.makeLogRecord({"msg": "more"}))
    return Path("log").read_text()


@change
def map_into_memory():
    with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:3] = b"new"
    return Path("mapped").read_text()


@change
def truncate_and_set_attributes():
    os.truncate("cut", 2)
    os.chmod("mode", 0o600)
    os.utime("times", (5, 5))
    os.chmod("empty", 0o700)
    with open("a") as file:
        os.fchmod(file.fileno(), 0o604)
        os.utime(file.fileno(), (7, 7))
    return Path("cut").read_text(), os.stat("mode").st_mode, os.stat("times").st_mtime


@change
def remove_and_replace():
    os.remove("gone")
    os.replace("a", "b")
    Path("part").write_text("whole")
    os.replace("part", "model.pt")
    return Path("b").read_text(), Path("latest").read_text(), tree()


@change
def remove_and_remake_a_folder():
    shutil.rmtree("run/deep")
    os.makedirs("runs/deep/again")
    Path("runs/deep/again/../file").write_text("new")
    return tree("run"), error_of(open, "run/deep/er/2")


@change
def rename_folders():
    Path("moved/inner/4").write_text("new")
    os.rename("moved", "run/deep/arrived")
    os.rename("run/deep", "finished")
    os.mkdir("moved")
    return tree(), Path("finished/arrived/inner/3").read_text()


@change
def work_in_a_new_folder():
    start = os.getcwd()
    os.makedirs("outputs/today")
    os.chdir("outputs/today")
    Path("here").write_text("new")
    Path("../../by_fd").write_text("from below")
    seen = os.path.relpath(os.getcwd(), start), os.listdir(), Path("../../log").read_text()
    os.chdir(start)
    return seen


@change
def use_a_folders_descriptor():
    folder = os.open("run", os.O_RDONLY)
    os.close(os.open("../by_fd", os.O_WRONLY | os.O_TRUNC, dir_fd=folder))
    os.rename("old/1", "first", src_dir_fd=folder, dst_dir_fd=folder)
    with open("run/first") as file:
        Path(f"/proc/self/fd/{file.fileno()}").write_text("through proc")
    listings = [sorted(os.listdir(folder)) for _ in range(2)]
    return listings, Path("by_fd").read_text(), Path("run/first").read_text()


@change
def link():
    os.link("linked", "second")
    before = Path("second").read_text()
    Path("second").write_text("new")
    os.symlink(os.path.abspath("run/old"), "shortcut")
    Path("shortcut/5").write_text("new")
    os.utime("shortcut/", (9, 9), follow_symlinks=False)
    os.rename("shortcut", "former shortcut")
    os.mkdir("shortcut")
    Path("shortcut/6").write_text("new")
    return before, Path("second").read_text(), os.listdir("run/old")


@change
def list_a_large_folder():
    Path("many/new").touch()
    os.remove("many/a long name for file number 7")
    names = os.listdir("many")
    return len(names), len(set(names)), "new" in names


@change
def meet_the_usual_errors():
    return [
        error_of(os.mkdir, "run"),
        error_of(os.mkdir, "nowhere/x"),
        error_of(os.rmdir, "run"),
        error_of(os.remove, "gone"),
        error_of(os.remove, "run"),
        error_of(open, "log", "x"),
        error_of(open, "run", "w"),
        error_of(open, "log/x", "w"),
        error_of(os.rename, "log", "run"),
        error_of(os.rename, "run", "run/old/run"),
        error_of(os.rename, "empty", "run"),
    ]


@change
def use_a_database_and_a_lock():
    with open("lock", "w") as held, open("lock", "w") as other:
        fcntl.flock(held, fcntl.LOCK_EX)
        lock_error = error_of(fcntl.flock, other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with sqlite3.connect("study.db") as study:
        study.execute("pragma journal_mode=wal")
        study.execute("insert into trials values (2)")
    return lock_error, sqlite3.connect("study.db").execute("select * from trials").fetchall()


@change
def run_other_programs():
    Path("outputs/beside").write_text("found")
    Path("outputs/tool").write_text('#!/bin/sh\ncat "$(dirname "$0")/beside"\n')
    os.chmod("outputs/tool", 0o755)
    script = """
        echo new > by_shell; sed -i s/new/newer/ by_shell; cp -a run copy; mv copy/old kept
        cp /bin/echo outputs; outputs/echo hello; outputs/tool; cat by_shell; rm -r run; ls . kept
    """
    return subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout


@change
def import_a_new_module():
    sys.path.insert(0, os.getcwd())
    assert importlib.util.find_spec("generated") is None
    Path("generated.py").write_text("VALUE = 3")
    return importlib.import_module("generated").VALUE


@change
def use_sockets_and_shared_memory():
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("outputs/socket")
        server.listen()
        client.connect("outputs/socket")
    with multiprocessing.Manager() as manager, tempfile.TemporaryFile() as file:
        file.write(b"anonymous")
        return multiprocessing.Value("i", 4).value, manager.list([5])[0]


@change
def write_from_threads():
    def add(number):
        with open("outputs/shared", "a") as file:
            file.write(f"{number}\n")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(64)))
    return sorted(map(int, Path("outputs/shared").read_text().split()))


@change
def call_the_kernel_directly():
    """The supervisor may deny these system calls, so only their effect on the files counts."""
    openat2, fchmodat2, here = 437, 452, -100
    kernel = ctypes.CDLL(None).syscall
    how = (ctypes.c_uint64 * 3)(os.O_WRONLY | os.O_TRUNC, 0, 0)
    kernel(openat2, here, b"times", how, ctypes.sizeof(how))
    kernel(fchmodat2, here, b"linked", 0o600, 0)


if sys.argv[1:] == ["prepare"]:
    prepare()
else:
    for function in changes:
        print(function.__name__, function(), flush=True)
