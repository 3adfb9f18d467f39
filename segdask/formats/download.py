"""Fetching images from a list of URLs.

The list is other people's text, so by default it reaches public web servers only.

The cause of a failure starts with "passing:" if it may be transient, and with "refused:" if our own
rules stopped the request. Those words become the row's status in `status.csv`.
"""

import asyncio
import socket
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from segdask import __version__
from segdask.core.errors import ImageError
from segdask.core.extras import require
from segdask.core.limits import MAX_FILE_BYTES
from segdask.core.process.stopwatch import timed
from segdask.core.settings import Positive, Settings
from segdask.formats.dataset import Entry, Record

if TYPE_CHECKING:
    from aiohttp import AddrInfoType, ClientSession

# Request Timeout, Too Early and Too Many Requests. Every status from 500 is transient too.
_TRANSIENT_STATUSES = (408, 425, 429)
_NAT64 = ip_network("64:ff9b::/96")  # RFC 6052's well-known prefix
_FIRST_BACKOFF_SECONDS = 1.0  # doubled for each later retry; chosen by hand
_MAX_REDIRECTS = 6  # chosen by hand
_READ_BYTES = 2**18  # at a time; chosen by hand


class _Refused(Exception):
    """Not an OSError, so that the HTTP client neither retries nor wraps it."""


class Download(Settings, frozen=True):
    timeout: Positive = 30.0
    """One attempt may take this many seconds, from connecting to the last byte."""
    retries: Annotated[int, Meta(ge=0, le=10)] = 2
    """A failure that may be transient is tried again this many times."""
    max_bytes: Annotated[int, Meta(ge=1, le=MAX_FILE_BYTES)] = 50_000_000
    """A file of more bytes than this is refused."""
    connections: Annotated[int, Meta(ge=1, le=1024)] = 32
    """Each worker keeps at most this many connections open."""
    allow: tuple[str, ...] = ()
    """The list may reach these private networks, such as "10.1.0.0/16"."""

    def __post_init__(self) -> None:
        for network in self.allow:
            ip_network(network)  # raises a ValueError for a malformed one

    def __call__(self, entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
        require("aiohttp", "remote", load=False)
        # The caller's thread may be running an event loop already, so ours gets its own.
        with timed("download"), ThreadPoolExecutor(1) as thread:
            records = thread.submit(asyncio.run, self._fetch_all(entries)).result()
        return iter(records)

    def permits(self, host: str) -> bool:
        """Tell whether a numeric address is public, or in one of the allowed networks."""
        without_zone = host.partition("%")[0]
        address = _unwrapped(ip_address(without_zone))
        if _is_public(address):
            return True
        return any(address in ip_network(network) for network in self.allow)

    def _open_socket(self, target: "AddrInfoType") -> socket.socket:
        # Every connection passes here with the very address that it will use, so no redirect, no
        # odd spelling of a host and no second answer from DNS can get around the check.
        family, kind, protocol, _, address = target
        host = address[0]
        if not self.permits(host):
            raise _Refused(f"refused: {host} is not a public address; download.allow can permit it")
        return socket.socket(family, kind, protocol)

    async def _fetch_all(self, entries: Sequence[Entry]) -> list[Record]:
        import aiohttp

        # The connector's own limit is off, since waiting for it would count towards the timeout.
        slots = asyncio.Semaphore(self.connections)
        connector = aiohttp.TCPConnector(
            limit=0, socket_factory=self._open_socket, happy_eyeballs_delay=None
        )
        client = aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(total=self.timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"segdask/{__version__}"},
        )
        async with client:
            return await asyncio.gather(*(self._fetch(client, slots, entry) for entry in entries))

    async def _fetch(
        self, client: "ClientSession", slots: asyncio.Semaphore, entry: Entry
    ) -> Record:
        import aiohttp

        url = entry.image or ""
        failed = Record(entry.name, {}, {"image": url})
        if not url.lower().startswith(("http://", "https://")):
            return failed._replace(error="refused: only http and https URLs are fetched")
        if entry.error:
            return failed._replace(error=entry.error)
        for attempt in range(self.retries + 1):
            if attempt:
                await asyncio.sleep(_FIRST_BACKOFF_SECONDS * 2 ** (attempt - 1))
            try:
                async with slots:
                    image = await self._get(client, url)
                labels = (entry.labels or "{}").encode()
                return Record(entry.name, {"image": image, "labels": labels}, {"image": url})
            except (_Refused, ImageError) as error:
                return failed._replace(error=str(error))
            except (aiohttp.RedirectClientError, aiohttp.TooManyRedirects, ValueError) as error:
                return failed._replace(error=f"refused: {type(error).__name__}: {error}")
            except TimeoutError:
                cause = f"passing: no whole answer in {self.timeout:g} s"
            except (aiohttp.ClientError, OSError) as error:
                cause = f"passing: {error}"
        return failed._replace(error=cause)

    async def _get(self, client: "ClientSession", url: str) -> bytes:
        async with client.get(url, max_redirects=_MAX_REDIRECTS) as response:
            if response.status >= 500 or response.status in _TRANSIENT_STATUSES:
                raise ConnectionError(f"HTTP {response.status}")
            if response.status != 200:
                raise ImageError(f"HTTP {response.status}")
            announced = response.content_length or 0
            data = bytearray()
            while max(len(data), announced) <= self.max_bytes:
                piece = await response.content.read(_READ_BYTES)
                if not piece:
                    return bytes(data)
                data += piece
            raise _Refused(f"refused: it is larger than download.max_bytes, {self.max_bytes:,}")


def is_lasting(cause: str) -> bool:
    """Tell whether trying again is in vain. A refusal depends on settings, so it is judged anew."""
    return not cause.startswith(("passing:", "refused:"))


def _unwrapped(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """Return the IPv4 address that some IPv6 addresses carry inside, or else the address itself."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address) and address.is_site_local:
        return False
    return address.is_global and not address.is_multicast and not address.is_reserved
