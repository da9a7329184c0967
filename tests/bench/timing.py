"""What the benchmarks share."""

import os
import statistics
import time

THREADS = min(len(os.sched_getaffinity(0)), 8)
ROUNDS = 5


def timed(action, *arguments):
    time.sleep(0.15)  # Until the other server's threads have stopped spinning.
    start = time.perf_counter()
    result = action(*arguments)
    return time.perf_counter() - start, result


def medians(measure, subjects, rounds=ROUNDS):
    """Measures the subjects in turn, so that a busy moment hits them alike. The first round warms up."""
    samples = [[measure(subject) for subject in subjects] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*samples[1:], strict=True)]
