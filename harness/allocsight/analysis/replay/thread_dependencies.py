"""Infers where one host thread waits for another, which a CUDA trace does not record.

There are four signs of it. Threads take turns: one is silent while another works, and resumes once
that one falls silent, as with a join or PyTorch's backward pass. Or a thread resumes, time
after time, just as another's call returns, as with a queue. Or several resume together, in no
fixed order, as at a barrier. And a new thread starts from the main one.
"""

import numpy as np
import pandas as pd

from allocsight.analysis.arrays import (
    NEVER,
    NONE,
    GroupedSearch,
    Ints,
    column,
    distinct,
    groups,
    run_starts,
    take,
)
from allocsight.analysis.timings import WAKE_UP_NS

TURN = 8
"""This many calls make a turn, and this many resumptions a habit. Fewer coincide by chance."""
_OVER_CHANCE = 4
"""A thread resumes with or after another this many times as often as by chance, if it waits for it."""
_FIXED_ORDER = 0.9
"""A thread that is first this often is waking the others, as a producer does, and is at no barrier."""
_FOR_EVER = -NEVER


def find_thread_dependencies(
    process: Ints, thread: Ints, start: Ints, end: Ints, weight: Ints
) -> pd.DataFrame:
    """One row per signal. Its `thread` slept from `slept` to `woke`, until `signaller` reached `signalled`.

    The arguments describe events in order of start; a weight says how many calls an event stands for.
    """
    processes = groups(process) if process.any() else [slice(None)]
    found = [_in_process(thread[rows], start[rows], end[rows], weight[rows]) for rows in processes]
    return pd.concat(found, ignore_index=True).sort_values(["thread", "woke"], ignore_index=True)


def _in_process(thread: Ints, start: Ints, end: Ints, weight: Ints) -> pd.DataFrame:
    # Only where the thread changes can one have missed anything, so work on the bursts between changes.
    first = np.flatnonzero(run_starts(thread))
    if len(first) < 2:
        return _signals(*[start[:0]] * 5)
    # A thread is busy until its outermost call returns. If it slept sooner, two could wait for each other.
    if any((np.diff(end[own]) < 0).any() for own in groups(thread)):
        end = pd.Series(end).groupby(thread).cummax().to_numpy()
    last = np.append(first[1:], len(thread)) - 1
    so_far = np.append(0, np.cumsum(weight))
    bursts = pd.DataFrame({"thread": thread[first], "start": start[first], "end": end[last]})
    bursts["weight"] = so_far[last + 1] - so_far[first]
    by_thread = bursts.groupby("thread")
    bursts["woke"] = by_thread["start"].shift(-1, fill_value=_FOR_EVER)
    bursts["turn_began"] = _turn_began(bursts)
    missed = so_far[np.searchsorted(start, bursts["woke"])] - so_far[np.searchsorted(start, bursts["end"])]
    sleeps = bursts[(missed >= TURN) | (bursts["woke"] == _FOR_EVER)].sort_values("end")

    # When each event's thread was last heard of: the row before, or the end of its previous burst.
    slept = np.roll(end, 1)
    slept[first] = by_thread["end"].shift(1, fill_value=_FOR_EVER)
    lives = bursts.groupby("thread", sort=False).agg(born=("start", "min"), died=("end", "max"))
    paused = start - WAKE_UP_NS >= slept
    barriers = find_barriers(thread[paused], slept[paused], start[paused])
    prompt = _prompt_resumptions(thread, slept, start, end)
    return pd.concat([_joins(sleeps), _thread_starts(lives, thread, end), prompt, barriers]).drop_duplicates()


def _turn_began(bursts: pd.DataFrame) -> Ints:
    """How far back one has to go from each burst's end to see a whole turn of its thread."""
    thread, weight = column(bursts, "thread"), column(bursts, "weight")
    done = bursts.groupby("thread")["weight"].cumsum().to_numpy()
    opening = GroupedSearch(thread, done - weight).before(thread, done - TURN + 1)
    return take(column(bursts, "start"), opening, NEVER)


def _joins(sleeps: pd.DataFrame) -> pd.DataFrame:
    """Pairs each sleep with those that began during it, after a whole turn, and outlast it."""
    threads, slept, woke, began = (column(sleeps, name) for name in ("thread", "end", "woke", "turn_began"))
    after, until = np.searchsorted(slept, slept, "right"), np.searchsorted(slept, woke, "right")
    holds_a_turn = (woke != _FOR_EVER) & (np.maximum.accumulate(began)[until - 1] >= slept)
    count = np.where(holds_a_turn, np.clip(until - after, 0, TURN * len(distinct(threads))), 0)
    sleeper = np.repeat(np.arange(len(sleeps)), count)
    other = until[sleeper] - 1 - (np.arange(len(sleeper)) - (np.cumsum(count) - count)[sleeper])

    outlasts = (began[other] >= slept[sleeper]) & (woke[other] > woke[sleeper])
    real = outlasts & (threads[other] != threads[sleeper])
    sleeper, other = sleeper[real], other[real]
    signals = _signals(threads[sleeper], slept[sleeper], woke[sleeper], threads[other], slept[other])
    last_signal = signals.groupby(sleeper)["signalled"].transform("max")
    return signals[2 * (signals["woke"] - last_signal) <= signals["woke"] - signals["slept"]]


def _prompt_resumptions(thread: Ints, slept: Ints, start: Ints, end: Ints) -> pd.DataFrame:
    paused = np.flatnonzero(start - 4 * WAKE_UP_NS >= slept)  # so that its middle is clear of both ends
    by_end = np.argsort(end, kind="stable")
    ends = end[by_end]
    latest = np.searchsorted(ends, start[paused], "right")
    signal = by_end[latest - 1]
    pauses = _signals(thread[paused], slept[paused], start[paused], thread[signal], end[signal])
    length, delay = pauses["woke"] - pauses["slept"], pauses["woke"] - pauses["signalled"]
    # By chance, a pause ends promptly after a call about as often as its middle does.
    middle = (slept[paused] + start[paused]) // 2
    chance = pd.Series(middle - ends[np.searchsorted(ends, middle, "right") - 1] <= WAKE_UP_NS)
    confirmed = [pauses[:0]]
    candidates = pauses[(delay <= WAKE_UP_NS) & (pauses["thread"] != pauses["signaller"])]
    for sleeper, prompt in candidates.groupby("thread"):
        by_chance = chance[pauses["thread"] == sleeper]
        # Host work can fall into step with another thread too, but then it is the length that holds.
        steadier = 2 * _spread(delay[prompt.index]) < _spread(length[prompt.index])
        if len(prompt) >= max(TURN, len(by_chance) / 4, _OVER_CHANCE * by_chance.sum()) and steadier:
            confirmed.append(prompt)
    return pd.concat(confirmed)


def _spread(values: "pd.Series[int]") -> float:
    return float(values.quantile(0.75) - values.quantile(0.25))


def _thread_starts(lives: pd.DataFrame, thread: Ints, end: Ints) -> pd.DataFrame:
    """A thread starts after the main one's last call, or, if that was silent, after the previous new thread
    and those that have ended since. That is how a program runs one team of workers after another."""
    threads, born, died = lives.index.to_numpy(), column(lives, "born"), column(lives, "died")
    main_ends = np.sort(end[thread == threads[0]])
    since = take(main_ends, np.searchsorted(main_ends, born, "right") - 1, NEVER)
    new = np.flatnonzero(since != NEVER)
    chained = new[(new > 1) & (born[new - 1] > since[new])]
    successor = np.searchsorted(born, died[1:])
    ended = np.flatnonzero(np.isin(successor, new) & (died[1:] > since.take(successor, mode="clip")))
    started = np.concatenate([new, chained, successor[ended]])
    signallers = np.concatenate([np.zeros_like(new), chained - 1, ended + 1])
    times = np.concatenate([since[new], born[chained - 1], died[ended + 1]])
    return _signals(threads[started], np.full(len(started), NONE), born[started], threads[signallers], times)


def _signals(thread: Ints, slept: Ints, woke: Ints, signaller: Ints, signalled: Ints) -> pd.DataFrame:
    columns = {"thread": thread, "slept": slept, "woke": woke, "signaller": signaller, "signalled": signalled}
    return pd.DataFrame(columns, dtype=np.int64)


def find_barriers(thread: Ints, slept: Ints, woke: Ints) -> pd.DataFrame:
    """Takes one process's pauses in order of `woke`.

    The first to resume waits for every arrival and the others for it, which keeps the signals few.
    """
    pauses = pd.DataFrame({"thread": thread, "slept": slept, "woke": woke})
    pauses["barrier"] = np.cumsum(np.diff(woke, prepend=woke[:1]) > WAKE_UP_NS)
    members = _at_barriers(pauses)
    members = _at_barriers(members[members["thread"].isin(_barrier_threads(pauses, members))])
    if members.groupby("barrier")["thread"].first().value_counts(normalize=True).max() > _FIXED_ORDER:
        members = members[:0]
    first = members.groupby("barrier").transform("first")
    arrivals = first.assign(signaller=members["thread"], signalled=members["slept"])
    releases = members.drop(columns="barrier").assign(signaller=first["thread"], signalled=first["woke"])
    return pd.concat([arrivals, releases[members["thread"] != first["thread"]]]).astype(np.int64)


def _at_barriers(pauses: pd.DataFrame) -> pd.DataFrame:
    """Pauses that began together as well are the same host work in each thread."""
    present = pauses[pauses["slept"] < pauses.groupby("barrier")["woke"].transform("first")]
    arrived = present.groupby("barrier")["slept"]
    return present[arrived.transform("max") - arrived.transform("min") > 2 * WAKE_UP_NS]


def _barrier_threads(pauses: pd.DataFrame, members: pd.DataFrame) -> "pd.Index[int]":
    """By chance, another thread resumes near a pause's end about as often as near its middle."""
    woke, middle = pauses["woke"].to_numpy(), ((pauses["slept"] + pauses["woke"]) // 2).to_numpy()
    near = np.searchsorted(woke, middle + WAKE_UP_NS) > np.searchsorted(woke, middle - WAKE_UP_NS)
    by_chance = pd.Series(near & (woke - middle > WAKE_UP_NS)).groupby(pauses["thread"]).sum()
    met = members["thread"].value_counts()
    return met.index[met >= np.maximum(TURN, _OVER_CHANCE * by_chance[met.index])]
