import statistics
import time
import timeit
from functools import partial

TURN = 0.02


def race(calls, rounds=9, pause=0, reset=None):
    """The median seconds for each call. They take turns, so that their ratios hold on a noisy machine.

    After a `pause`, one call that is not timed wakes the threads again. A `reset` runs before each call, untimed.
    """

    def mean(call, number):
        if reset:
            return statistics.mean(timeit.repeat(call, reset, number=1, repeat=number))
        return timeit.timeit(call, number=number) / number

    def turn(call, number):
        if pause:
            time.sleep(pause)
            call()
        return mean(call, number)

    for call in calls.values():
        mean(call, 2)
    repeats = {name: max(1, int(TURN / mean(call, 1))) for name, call in calls.items()}
    return in_turns({name: partial(turn, call, repeats[name]) for name, call in calls.items()}, rounds)


def in_turns(timers, rounds):
    """Calls the timers one after another for some rounds, and returns the median of what each one gave."""
    turns = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in turns) for name in timers}
