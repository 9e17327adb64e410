import statistics
import timeit

TURN = 0.02


def race(calls, rounds=9):
    """The median seconds for each call. They take turns, so that their ratios hold on a noisy machine."""
    for call in calls.values():
        timeit.timeit(call, number=2)
    repeats = {name: max(1, int(TURN / timeit.timeit(call, number=1))) for name, call in calls.items()}
    turns = [{name: timeit.timeit(call, number=repeats[name]) for name, call in calls.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in turns) / repeats[name] for name in calls}
