"""The work queue, on a fake clock."""

import random
import threading
import time
from collections import Counter
from queue import SimpleQueue

import pytest

from gpugate.kube.workqueue import Lane, Priority, WorkQueue


class Queue(WorkQueue):
    def __init__(self, **lane):
        self.now = 0.0
        super().__init__(lambda: self.now)
        self.open(lane := Lane(**lane))
        self.lane = lane

    def keys(self):
        return (self.take(block=False) or (None, []))[1]

    def drain(self):
        found = []
        while keys := self.keys():
            found += keys
            self.done(self.lane, keys)
        return found

    def after(self, seconds):
        self.now += seconds
        self.add_due_keys()
        return self.drain()


def test_a_key_is_handed_out_once_at_its_highest_priority_and_otherwise_in_order():
    queue = Queue()
    for key, priority in zip("abcdab", (2, 1, 1, 2, 0, 2), strict=True):
        queue.add(queue.lane, key, Priority(priority))

    assert queue.drain() == ["a", "b", "c", "d"]


def test_a_key_that_is_added_while_it_is_taken_goes_to_no_second_worker_and_is_not_lost():
    queue = Queue(workers=8)
    queue.add(queue.lane, "a")
    taken = queue.keys()
    queue.add(queue.lane, "a")
    queue.add(queue.lane, "a", Priority.URGENT)

    assert queue.keys() == []
    queue.done(queue.lane, taken)
    assert queue.drain() == ["a"]


def test_slow_keys_leave_workers_for_urgent_ones_and_for_other_lanes():
    queue, other = Queue(workers=4), Lane()
    queue.open(other)
    for key in range(100):
        queue.add(queue.lane, key)
    assert [queue.keys() for _ in range(3)] == [[0], [1], []]

    queue.add(other, "other")
    for key in "ab":
        queue.add(queue.lane, key, Priority.URGENT)

    assert [queue.keys() for _ in range(4)] == [["a"], ["b"], ["other"], []]


def test_other_keys_give_way_to_a_backlog_of_urgent_ones_but_not_for_ever():
    queue, other = Queue(), Lane()
    queue.open(other)
    queue.add(other, "other")
    for key in "ab":
        queue.add(queue.lane, key, Priority.URGENT)
    assert [queue.keys(), queue.keys()] == [["a"], []]

    queue.now += 4.5
    assert (queue.keys(), queue._longest_wait()) == ([], 0.5)
    queue.now += 0.5

    assert queue.keys() == ["other"]


def test_a_batch_has_one_priority_and_a_limit():
    queue = Queue(batch=3)
    for key in range(5):
        queue.add(queue.lane, key, Priority.BACKGROUND)
    queue.add(queue.lane, "fault", Priority.URGENT)

    assert queue.keys() == ["fault"]
    queue.done(queue.lane, ["fault"])
    assert queue.keys() == [0, 1, 2]


def test_the_earliest_timer_of_a_key_wins_and_fires_once():
    queue = Queue()
    for delay in (10, 5, 20, float("inf")):
        queue.add_after(queue.lane, "a", delay)

    assert [queue.after(seconds) for seconds in (4.9, 0.1, 100)] == [[], ["a"], []]
    assert (queue.add_due_keys(), queue.lane.due) == (None, {})


def test_the_pause_doubles_up_to_a_limit_for_one_key_alone_until_it_is_forgotten():
    queue = Queue(longest_pause=3)

    def pause(key):
        queue.retry(queue.lane, key)
        seconds = queue.add_due_keys()
        assert queue.after(seconds + 1e-9) == [key]
        return seconds

    for longest in (0.1, 0.2, 0.4, 0.8, 1.6, 3, 3):
        assert longest / 2 <= pause("a") <= longest
    assert pause("b") <= 0.1
    queue.forget(queue.lane, "a")
    assert pause("a") <= 0.1


@pytest.mark.parametrize("asked", [1, 60])
def test_a_retry_comes_no_sooner_than_the_server_asks(asked):
    queue = Queue(longest_pause=3)
    queue.retry(queue.lane, "a", at_least=asked)

    assert (queue.after(0.99 * asked), queue.after(0.52 * asked)) == ([], ["a"])


def test_a_lane_that_is_not_open_keeps_nothing():
    queue, closed = Queue(), Lane()
    queue.add(closed, "a")
    queue.add_after(closed, "b", 1)
    queue.open(closed)

    assert queue.after(10) == []


def test_with_real_threads_no_key_is_lost_or_held_by_two_workers():
    queue, chance = Queue(workers=6, batch=3), random.Random(1)
    latest, seen, holders, shared = Counter(), {}, {key: threading.Lock() for key in range(20)}, []
    changed = threading.Condition()

    def work():
        while taken := queue.take():
            for key in taken[1]:
                if not holders[key].acquire(blocking=False):
                    shared.append(key)
                    continue
                version = latest[key]
                time.sleep(0)
                with changed:
                    seen[key] = version
                    changed.notify()
                holders[key].release()
            queue.done(*taken)

    for _ in range(6):
        threading.Thread(target=work, daemon=True).start()
    for _ in range(50):
        for key in chance.choices(range(20), k=40):
            latest[key] += 1
            queue.add(queue.lane, key, chance.choice(list(Priority)))
            time.sleep(0)
        with changed:
            assert changed.wait_for(lambda: seen == latest, timeout=60)

    assert shared == []


def test_a_trickle_of_work_stays_with_one_worker():
    queue, workers = Queue(workers=8), SimpleQueue()

    def work():
        while True:
            queue.done(*queue.take())
            workers.put(threading.get_ident())

    for _ in range(8):
        threading.Thread(target=work, daemon=True).start()
    used = set()
    for key in range(16):
        while len(queue._idle_workers) < 8:
            time.sleep(0.001)
        queue.add(queue.lane, key)
        used.add(workers.get(timeout=60))

    assert len(used) == 1
