"""An actor beside the driver that hands packs to trials and takes their results.

This is why no shared file system is needed. It passes bytes on unread, so it imports nothing heavy.
"""

import asyncio
from collections import defaultdict

import ray

_unlisted = ray.method(enable_task_events=False)  # the dashboard lists only the calls whose names say something


class Mailbox:
    def __init__(self, shared: list[object]) -> None:
        """`shared` holds references to the workload and the worker factory. In a list, Ray does not fetch them."""
        self._shared = shared
        self._packs: dict[str, asyncio.Future[bytes]] = defaultdict(asyncio.Future)
        self._results: dict[str, asyncio.Future[bytes | None]] = defaultdict(asyncio.Future)
        self._headways: dict[str, dict[str, float]] = {}
        self._has_a_newer_headline = asyncio.Event()

    def __repr__(self) -> str:
        return "The search and its trials"

    async def show_headline(self) -> None:
        """Lasts until the next call, so the dashboard lists the latest as a running task. Its name is the news."""
        self._has_a_newer_headline.set()
        self._has_a_newer_headline = asyncio.Event()
        await self._has_a_newer_headline.wait()

    @_unlisted
    async def end_headlines(self) -> None:
        self._has_a_newer_headline.set()

    @_unlisted
    async def shared(self) -> list[object]:
        return self._shared

    async def post(self, trial_id: str, pack: bytes) -> bytes | None:
        """Lasts until the pack's results are in, so the dashboard lists it as a running task."""
        self._packs[trial_id].set_result(pack)
        return await self._results[trial_id]

    @_unlisted
    async def collect(self, trial_id: str) -> bytes:
        self._headways[trial_id] = {}
        return await self._packs[trial_id]

    @_unlisted
    async def report(self, trial_id: str, headway: dict[str, float]) -> None:
        if trial_id in self._headways:
            self._headways[trial_id] = headway

    @_unlisted
    async def headways(self) -> dict[str, dict[str, float]]:
        """Returns the latest of each trial that has begun."""
        return self._headways

    @_unlisted
    async def deliver(self, trial_id: str, results: bytes | None) -> None:
        if not self._results[trial_id].done():
            self._results[trial_id].set_result(results)

    @_unlisted
    async def forget(self, trial_id: str) -> None:
        del self._packs[trial_id], self._results[trial_id]
        self._headways.pop(trial_id, None)
