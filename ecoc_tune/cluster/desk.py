"""An actor beside the driver that hands packs to trials and takes their results.

This is why no shared file system is needed. It passes bytes on unread, so it imports nothing heavy.
"""

import asyncio
from collections import defaultdict


class Desk:
    def __init__(self, workload: list[object]) -> None:
        self._workload = workload  # a reference, in a list so that Ray does not fetch it here
        self._orders: dict[str, asyncio.Future[bytes]] = defaultdict(asyncio.Future)
        self._results: dict[str, asyncio.Future[bytes | None]] = defaultdict(asyncio.Future)

    async def workload(self) -> list[object]:
        return self._workload

    async def order(self, ticket: str, pack: bytes) -> bytes | None:
        """Lasts until the pack's results are in, so the dashboard lists it as a running task."""
        self._orders[ticket].set_result(pack)
        return await self._results[ticket]

    async def collect(self, ticket: str) -> bytes:
        return await self._orders[ticket]

    async def deliver(self, ticket: str, results: bytes | None) -> None:
        if not self._results[ticket].done():
            self._results[ticket].set_result(results)

    async def forget(self, ticket: str) -> None:
        del self._orders[ticket], self._results[ticket]
