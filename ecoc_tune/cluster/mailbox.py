"""An actor beside the driver that hands packs to trials and takes their results.

This is why no shared file system is needed. It passes bytes on unread, so it imports nothing heavy.
"""

import asyncio
from collections import defaultdict


class Mailbox:
    def __init__(self, shared: list[object]) -> None:
        """`shared` holds references to the workload and the worker factory. In a list, Ray does not fetch them."""
        self._shared = shared
        self._packs: dict[str, asyncio.Future[bytes]] = defaultdict(asyncio.Future)
        self._results: dict[str, asyncio.Future[bytes | None]] = defaultdict(asyncio.Future)
        self._headways: dict[str, dict[str, float]] = {}

    async def shared(self) -> list[object]:
        return self._shared

    async def post(self, trial_id: str, pack: bytes) -> bytes | None:
        """Lasts until the pack's results are in, so the dashboard lists it as a running task."""
        self._packs[trial_id].set_result(pack)
        return await self._results[trial_id]

    async def collect(self, trial_id: str) -> bytes:
        self._headways[trial_id] = {}
        return await self._packs[trial_id]

    async def report(self, trial_id: str, headway: dict[str, float]) -> None:
        if trial_id in self._headways:
            self._headways[trial_id] = headway

    async def headways(self) -> dict[str, dict[str, float]]:
        """Returns the latest of each trial that has begun."""
        return self._headways

    async def deliver(self, trial_id: str, results: bytes | None) -> None:
        if not self._results[trial_id].done():
            self._results[trial_id].set_result(results)

    async def forget(self, trial_id: str) -> None:
        del self._packs[trial_id], self._results[trial_id]
        self._headways.pop(trial_id, None)
