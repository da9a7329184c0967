"""What the benchmarks share."""

import math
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


def streamed_rate(pieces):
    """Tokens a second from a stream's first token to its last, and how many it had."""
    arrivals = [(time.perf_counter(), piece.generated_tokens) for piece in pieces]
    (began, first), (ended, last) = arrivals[0], arrivals[-1]
    return (last - first) / (ended - began), last


def medians(measure, subjects, rounds=ROUNDS, warm=False):
    """Measures the subjects in turn, so that a busy moment hits them alike, after a round to warm up."""
    samples = [[measure(subject) for subject in subjects] for _ in range(rounds + (not warm))]
    return [statistics.median(column) for column in zip(*samples[-rounds:], strict=True)]


def percentile(values, percent):
    """The least of the values that so many of them do not exceed."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]
