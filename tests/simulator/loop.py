"""An event loop on virtual time, whose processes can be frozen or killed between any two steps."""

import asyncio
from collections import deque
from contextvars import Context, ContextVar, copy_context
from heapq import heappop, heappush
from itertools import count

PROCESS = ContextVar("process", default=None)

_MAX_STEPS = 5_000_000  # Far more than any seed takes.


class Process:
    """Everything that a task starts belongs to the same process."""

    def __init__(self, loop, skew_ms=0):
        self.loop = loop
        self.skew_ms = skew_ms
        self.tasks = {}  # An ordered set: a set's order would follow memory addresses.
        self.is_dead = False
        self.frozen_until = 0
        self.cut_off_until = 0
        self.met_outage_ms = 0  # When it last failed to reach the tables.
        self.met_fault_tick = -1
        self.late_write_share = 0

    def now_ms(self):
        return self.loop.now_ms() + self.skew_ms

    def start(self, coroutine):
        context = Context()
        context.run(PROCESS.set, self)
        return self.loop.create_task(coroutine, context=context)

    def kill(self):
        """Its tasks unwind, but every way out of the process is shut first, so no `finally` has any effect."""
        self.is_dead = True
        for task in self.tasks:
            task.cancel()

    def require_alive(self):
        if self.is_dead:
            raise asyncio.CancelledError


class _Step:
    __slots__ = ("arguments", "callback", "context")

    def __init__(self, callback, arguments, context):
        self.callback = callback
        self.arguments = arguments
        self.context = copy_context() if context is None else context

    def cancel(self):
        self.callback = self.arguments = None


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self, start_ms):
        self._start_ms = start_ms
        self._now = 0.0
        self._ready = deque()
        self._timers = []
        self._order = count()
        self._outside = Context()
        self._tasks = {}
        self.stray_errors = []

    def time(self):
        return self._now

    def now_ms(self):
        return self._start_ms + int(self._now * 1000)

    def call_soon(self, callback, *arguments, context=None):
        step = _Step(callback, arguments, context)
        self._ready.append(step)
        return step

    def call_at(self, when, callback, *arguments, context=None):
        step = _Step(callback, arguments, context)
        heappush(self._timers, (when, next(self._order), step))
        return step

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self._now + delay, callback, *arguments, context=context)

    def call_outside(self, delay, callback, *arguments):
        """For what happens whatever becomes of the calling process."""
        self.call_at(self._now + delay, callback, *arguments, context=self._outside)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, *, context=None, name=None):
        context = copy_context() if context is None else context
        task = asyncio.Task(coro, loop=self, context=context)
        process = context.get(PROCESS)
        self._tasks[task] = process
        if process:
            process.tasks[task] = None
        task.add_done_callback(self._forget, context=self._outside)
        return task

    def _forget(self, task):
        if process := self._tasks.pop(task):
            del process.tasks[task]

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        self.stray_errors.append(context.get("exception") or RuntimeError(context["message"]))

    def run(self, coroutine):
        asyncio._set_running_loop(self)
        try:
            main = self.create_task(coroutine)
            self._run_until(main.done)
            return main.result()
        finally:
            self._shut_down()
            asyncio._set_running_loop(None)

    def _run_until(self, is_done):
        ready, timers = self._ready, self._timers
        for _ in range(_MAX_STEPS):
            if is_done():
                return
            if ready:
                step = ready.popleft()
            else:
                when, _, step = heappop(timers)
                if step.callback and when > self._now:
                    self._now = when
            if step.callback:
                process = step.context.get(PROCESS)
                if process and process.frozen_until > self._now:
                    heappush(timers, (process.frozen_until, next(self._order), step))
                else:
                    step.context.run(step.callback, *step.arguments)
                    if process and process.is_dead:
                        process.kill()  # Again, since a `finally` may have begun to wait for something.
        raise RuntimeError("something runs for ever")

    def _shut_down(self):
        for _, _, step in self._timers:
            if step.context is self._outside:
                step.cancel()
        for task, process in list(self._tasks.items()):
            if process:
                process.is_dead = True
            task.cancel()
        self._run_until(lambda: not self._tasks)
