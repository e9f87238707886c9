"""Runs functions in forked children. SCENARIOS_AT_ONCE says how many may run at a time."""

import multiprocessing
import multiprocessing.connection
import os


def in_children(functions):
    running = []
    for function in functions:
        if len(running) >= int(os.environ.get("SCENARIOS_AT_ONCE", "1")):
            ended = multiprocessing.connection.wait([child.sentinel for child in running])
            running = [child for child in running if child.sentinel not in ended]
        running.append(multiprocessing.get_context("fork").Process(target=function))
        running[-1].start()
    for child in running:
        child.join()
