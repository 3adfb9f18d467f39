"""Fetching images from a list of URLs. The list is other people's text, so it reaches public web servers only."""

import asyncio
import ipaddress
import socket
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from msgspec import Meta

from segdask import __version__
from segdask.core.errors import ImageError
from segdask.core.limits import MAX_FILE_BYTES
from segdask.core.settings import Positive, Settings
from segdask.core.stopwatch import timed
from segdask.formats.dataset import Entry, Record

_PASSING_STATUSES = (408, 425, 429)  # and every one from 500
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class _Refused(Exception):
    """Not an OSError, so that the HTTP client neither retries nor wraps it."""


class Download(Settings, frozen=True):
    timeout: Positive = 30.0
    """Seconds for one attempt, from connecting to the last byte."""
    retries: Annotated[int, Meta(ge=0, le=10)] = 2
    max_bytes: Annotated[int, Meta(ge=1, le=MAX_FILE_BYTES)] = 50_000_000
    connections: Annotated[int, Meta(ge=1, le=1024)] = 32
    """Of each worker."""
    allow: tuple[str, ...] = ()
    """Private networks that the list may reach, such as "10.1.0.0/16"."""

    def __post_init__(self) -> None:
        for network in self.allow:
            ipaddress.ip_network(network)

    def __call__(self, entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
        # In a thread of its own, since the caller's may be running an event loop already.
        with timed("download"), ThreadPoolExecutor(1) as thread:
            return iter(thread.submit(asyncio.run, self._fetch_all(entries)).result())

    def permits(self, host: str) -> bool:
        address = ipaddress.ip_address(host.partition("%")[0])
        if isinstance(address, ipaddress.IPv6Address):  # these forms carry an IPv4 address inside
            inner = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
            address = address.ipv4_mapped or address.sixtofour or inner or address
        public = address.is_global and not (
            address.is_multicast or address.is_reserved or getattr(address, "is_site_local", False)
        )
        return public or any(address in ipaddress.ip_network(network) for network in self.allow)

    def _open_socket(self, target: Any) -> socket.socket:
        # Every connection passes here with the very address that it will use, so no redirect, no odd spelling of
        # a host and no second answer from DNS can get around the check.
        family, kind, protocol, _, (host, *_) = target
        if not self.permits(host):
            raise _Refused(f"refused: {host} is not a public address; download.allow can permit it")
        return socket.socket(family, kind, protocol)

    async def _fetch_all(self, entries: Sequence[Entry]) -> list[Record]:
        import aiohttp

        client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, socket_factory=self._open_socket, happy_eyeballs_delay=None
            ),
            timeout=aiohttp.ClientTimeout(total=self.timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"segdask/{__version__}"},
        )
        turns = asyncio.Semaphore(self.connections)  # ours, so that waiting for a turn is not timed
        async with client:
            return await asyncio.gather(*(self._fetch(client, turns, entry) for entry in entries))

    async def _fetch(self, client: Any, turns: asyncio.Semaphore, entry: Entry) -> Record:
        import aiohttp

        url, cause = entry.image or "", entry.error
        if not url.lower().startswith(("http://", "https://")):
            cause = "refused: only http and https URLs are fetched"
        for attempt in range(0 if cause else self.retries + 1):
            await asyncio.sleep(0.5 * 2**attempt if attempt else 0)
            try:
                async with turns:
                    data = await self._get(client, url)
                return Record(
                    entry.name,
                    {"image": data, "labels": (entry.labels or "{}").encode()},
                    {"image": url},
                )
            except (_Refused, ImageError) as error:
                return Record(entry.name, {}, {"image": url}, str(error))
            except (aiohttp.RedirectClientError, aiohttp.TooManyRedirects, ValueError) as error:
                return Record(
                    entry.name, {}, {"image": url}, f"refused: {type(error).__name__}: {error}"
                )
            except TimeoutError:
                cause = f"passing: no whole answer in {self.timeout:g} s"
            except (aiohttp.ClientError, OSError) as error:
                cause = f"passing: {error}"
        return Record(entry.name, {}, {"image": url}, cause)

    async def _get(self, client: Any, url: str) -> bytes:
        async with client.get(url, max_redirects=6) as response:
            if response.status >= 500 or response.status in _PASSING_STATUSES:
                raise ConnectionError(f"HTTP {response.status}")
            if response.status != 200:
                raise ImageError(f"HTTP {response.status}")
            data = bytearray()
            while max(len(data), response.content_length or 0) <= self.max_bytes:
                if not (piece := await response.content.read(2**18)):
                    return bytes(data)
                data += piece
            raise _Refused(f"refused: it is larger than download.max_bytes, {self.max_bytes:,}")


def is_lasting(cause: str) -> bool:
    """Tell whether trying again is in vain. A refusal depends on settings, so it is judged anew."""
    return not cause.startswith(("passing:", "refused:"))
