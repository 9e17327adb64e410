import statistics
import time
import timeit

TURN = 0.02


def race(calls, rounds=9, pause=0):
    """The median seconds for each call. They take turns, so that their ratios hold on a noisy machine.

    After a `pause`, one call that is not timed wakes the threads again.
    """

    def turn(call, number):
        if pause:
            time.sleep(pause)
            call()
        return timeit.timeit(call, number=number) / number

    for call in calls.values():
        timeit.timeit(call, number=2)
    repeats = {name: max(1, int(TURN / timeit.timeit(call, number=1))) for name, call in calls.items()}
    turns = [{name: turn(call, repeats[name]) for name, call in calls.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in turns) for name in calls}
