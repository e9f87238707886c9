"""Runs functions in forked children. SCENARIOS_AT_ONCE says how many may run at a time."""

import multiprocessing
import multiprocessing.connection
import os


def in_children(functions):
    """Calls each function in a child, and returns the children's exit codes in the same order."""
    children, running = [], []
    for function in functions:
        if len(running) >= int(os.environ.get("SCENARIOS_AT_ONCE", "1")):
            ended = multiprocessing.connection.wait([child.sentinel for child in running])
            running = [child for child in running if child.sentinel not in ended]
        child = multiprocessing.get_context("fork").Process(target=function)
        child.start()
        children.append(child)
        running.append(child)
    for child in children:
        child.join()
    return [child.exitcode for child in children]
