"""Passes a member's fault, eviction or maintenance on to the rest of its gang.

A gang is the pods of one distributed job. A member's "report" is what its own notice says. The gang's "news"
is one chosen report for each topic. A "plan" is a coming eviction or maintenance, and its "last call" is the
last few minutes before it is due.
"""

import itertools
import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpugate.api.notice import Elsewhere, Notice
from gpugate.kube.workqueue import Priority
from monitor.controller.cache.snapshot import Pod
from monitor.controller.notices.gang_news import VIA, Topic, last_call, most_pressing, newest_faults, news_of
from monitor.controller.notices.source import Source, WakeNode
from monitor.controller.reconciler import ControllerContext, Reconciler

# Seconds for which the gang hears of a member that has ended and is not replaced. This is longer than the ten
# minutes for which PyTorch lets the other ranks hang.
MAX_LINGER = 900.0
# Naming another member costs a write to every pod of the gang, so it happens at most once in this many
# seconds.
RENAME_INTERVAL = 60.0


@dataclass(slots=True)
class _Member:
    """A pod whose work has begun.

    `started` and `ended` are not times. They are serial numbers, which give the order of all starts and ends.
    """

    pod: Pod
    started: int
    ended: float = math.inf  # infinite while the pod runs
    forget_at: float = math.inf  # the time at which an ended member is forgotten


@dataclass(slots=True)
class _Gang:
    members: dict[str, _Member] = field(default_factory=dict)  # by the pod's uid
    reports: dict[str, dict[Topic, Elsewhere]] = field(default_factory=dict)  # by uid, for members with news
    last_start: int = 0  # the serial number of the latest start of a member
    news: dict[Topic, Elsewhere] = field(default_factory=dict)  # what its members are to be told
    announced: dict[Topic, float] = field(default_factory=dict)  # a member created after this time is late
    called: frozenset[Topic] = frozenset()  # the plans whose last call has begun
    newest_faults: tuple[Elsewhere, ...] = ()  # for members created after the fault in `news` began
    news_covers: int = 0  # the value of `last_start` when the news was chosen
    news_changed: float = -math.inf  # when `news` last changed


class GangNews(Source, Reconciler[str]):
    """Chooses what each gang is told. Its keys are gangs. It writes nothing: `PodNotices` does.

    1. Only members that need their gang, and whose work has begun, take part.
    2. A member that has failed or was deleted still counts, until another member has started after it.
    3. No pod gets an Event. The affected member's own Event already goes to the gang's owner.
    4. A member that was created after the news is "late". It may replace a pod that left because of the news,
       and would leave too if it were told. So a late member hears of no older fault, and hears of an older
       plan only at the last call.
    """

    via = VIA
    name = "gang notices"
    runs_in_standby = True  # so that a new leader knows of the members that are gone

    def __init__(self, context: ControllerContext, wake: WakeNode) -> None:
        Reconciler.__init__(self, context)
        self._wake = wake
        self._gangs: dict[str, _Gang] = {}
        self._serials = itertools.count(1)
        self._lock = threading.Lock()
        context.cache.pods.listeners.append(self._on_pod)

    def initial_keys(self) -> Iterable[str]:
        return self._gangs.copy()

    def touching(self, pod: Pod, notice: Notice) -> list[Elsewhere]:
        """Returns the news of the pod's gang that this pod should have."""
        if not pod.gang or pod.has_ended:
            return []
        with self._lock:
            gang = self._gangs.get(pod.gang)
            if not (gang and (gang.reports or gang.news) and (member := gang.members.get(pod.uid))):
                return []
            told = [entry for entry in notice.elsewhere or () if entry.via == self.via]
            if member.started > gang.news_covers:  # too new; `reconcile` will queue the member's node
                return told
            news = [(topic, entry) for topic in gang.news if (entry := self._for(pod, told, gang, topic))]
        return [entry for topic, entry in news if entry.pod != pod.name and topic.outranks(entry, notice)]

    def _for(self, pod: Pod, told: list[Elsewhere], gang: _Gang, topic: Topic) -> Elsewhere | None:
        """Returns the news on this topic for one member. `told` is what the member has heard so far."""
        news = gang.news[topic]
        if pod.created <= gang.announced[topic]:
            return news
        known = next((entry for entry in told if topic.urgency(entry) is not None), None)
        if topic is Topic.FAULT:
            newer = [fault for fault in gang.newest_faults if pod.created <= topic.time_of(fault)]
            best = most_pressing(topic, newer)
            return known if best and known and topic.urgency(known) == topic.urgency(best) else best
        is_ahead = self._api.now() < topic.time_of(news)
        is_called = topic in gang.called and pod.created < last_call(topic, news)
        return news if is_called and (is_ahead or known) else None

    def on_told(self, pod: Pod, notice: Notice) -> None:
        """Takes in a fault that was found only after the pod had died of it. The pod may be gone by now."""
        with self._lock:
            if (gang := self._gangs.get(pod.gang)) and pod.uid in gang.members and pod.has_ended:
                self._note_report(gang, pod, notice)

    def _on_pod(self, key: str, old: Pod | None, new: Pod | None) -> None:
        with self._lock:
            if (
                old
                and old.gang
                and not (new and new.needs_gang and (new.uid, new.gang) == (old.uid, old.gang))
            ):
                self._leave(old)
            if new and new.needs_gang:
                self._update(new)

    def _update(self, pod: Pod) -> None:
        """Notes that a member has started or ended, and what its own notice says."""
        gang = self._gangs.get(pod.gang) or _Gang()
        member = gang.members.get(pod.uid)
        if member is None:
            if pod.unstarted or pod.has_ended:
                return
            self._gangs[pod.gang], gang.last_start = gang, next(self._serials)
            gang.members[pod.uid] = _Member(pod, gang.last_start)
            if gang.reports or gang.news:
                self.enqueue(pod.gang)
        elif pod.finished and not pod.failed and member.ended == math.inf:
            self._leave(pod)
            return
        else:
            member.pod = pod
            if pod.has_ended and member.ended == math.inf:
                member.ended, member.forget_at = next(self._serials), self._api.now() + MAX_LINGER
                self.enqueue_after(pod.gang, MAX_LINGER)
        if pod.notice or not pod.has_ended:
            self._note_report(gang, pod, pod.notice)

    def _leave(self, pod: Pod) -> None:
        """Forgets a member that has done its work. A member that failed or was deleted is forgotten later."""
        gang = self._gangs.get(pod.gang)
        if gang and (member := gang.members.get(pod.uid)) and member.ended == math.inf:
            del gang.members[pod.uid]
            if gang.reports.pop(pod.uid, None) or not gang.members:
                self.enqueue(pod.gang)

    def _note_report(self, gang: _Gang, pod: Pod, notice: Notice | None) -> None:
        report = dict(news_of(pod, notice)) if notice else {}
        if report != gang.reports.pop(pod.uid, {}):
            self.enqueue(pod.gang, Priority.URGENT)
        if report:
            gang.reports[pod.uid] = report

    def reconcile(self, key: str) -> None:
        """Chooses a gang's news again, and queues the nodes of the members whose news has changed."""
        with self._lock:
            if (gang := self._gangs.get(key)) is None:
                return
            self._forget_old_members(key, gang)
            news, covered = self._choose_news(key, gang), gang.news_covers
            if news != gang.news:
                gang.news_changed, covered = self._api.now(), 0
            late_after = self._prepare_for_late_members(key, gang, news)
            gang.news, gang.news_covers = news, gang.last_start
            running = (member for member in gang.members.values() if member.ended == math.inf)
            nodes = {
                member.pod.node
                for member in running
                if member.started > covered or member.pod.created > late_after
            }
            if not gang.members:
                del self._gangs[key]
        for node in nodes:
            self._wake(node)

    def _prepare_for_late_members(self, key: str, gang: _Gang, news: dict[Topic, Elsewhere]) -> float:
        """Updates what the late members hear.

        If that has changed, it returns the time after which a member must have been created to be affected.
        Otherwise it returns infinity.
        """
        now, called = self._api.now(), set()
        for topic, entry in news.items():
            if topic is Topic.FAULT:
                gang.announced[topic] = topic.time_of(entry)
                continue
            if topic not in gang.news or gang.news[topic].pod != entry.pod:
                gang.announced[topic] = now
            if (wait := last_call(topic, entry) - now) > 0:
                self.enqueue_after(key, wait)
            else:
                called.add(topic)
        faults = newest_faults(
            [report[Topic.FAULT] for report in gang.reports.values() if Topic.FAULT in report]
        )
        has_changed = faults != gang.newest_faults or frozenset(called) != gang.called
        gang.newest_faults, gang.called = faults, frozenset(called)
        return min((gang.announced[topic] for topic in news if has_changed), default=math.inf)

    def _forget_old_members(self, key: str, gang: _Gang) -> None:
        """Forgets the members that have been replaced, or that ended long ago."""
        now, next_due = self._api.now(), math.inf
        for uid, member in list(gang.members.items()):
            # A member counts as replaced once any member has started after it ended.
            if member.ended < gang.last_start or member.forget_at <= now:
                del gang.members[uid]
                gang.reports.pop(uid, None)
            else:
                next_due = min(next_due, member.forget_at)
        if next_due < math.inf:
            self.enqueue_after(key, next_due - now)

    def _choose_news(self, key: str, gang: _Gang) -> dict[Topic, Elsewhere]:
        """Chooses one member's report for each topic.

        To save writes, the gang keeps the report that it has been told, unless another is more pressing. If
        that report no longer applies, an equal one replaces it, but at most once in `RENAME_INTERVAL`.
        """
        if not any(member.pod.uses_gpus for member in gang.members.values()):
            return {}
        news, may_rename_in = {}, gang.news_changed + RENAME_INTERVAL - self._api.now()
        for topic in Topic:
            candidates = [report[topic] for report in gang.reports.values() if topic in report]
            if (best := most_pressing(topic, candidates)) is None:
                continue
            told = gang.news.get(topic)
            if told is None or topic.outranks(best, told) or bool(told.fatal_fault) != bool(best.fatal_fault):
                news[topic] = best
            elif told in candidates:
                news[topic] = told
            elif may_rename_in > 0:
                news[topic] = told
                self.enqueue_after(key, may_rename_in)
            else:
                news[topic] = best
        return news
