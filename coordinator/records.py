"""What the coordinator knows about one site, and about the time."""

import math
from dataclasses import dataclass, field

from streambn.answers import SiteState, SiteStatus, Traffic
from streambn.counters.shares import Share
from streambn.networks.network import IntArray
from streambn.protocol.read_bases import ReadBase
from streambn.protocol.reports import STALE_TIMEOUT, Claim, Hello


@dataclass(frozen=True)
class Tick:
    """A quarter of a half-life. Ticks are numbered from the creation of the state directory."""

    number: int = 0
    start_time: float = 0.0
    # Tells sites one numbering of ticks from another. It is the system time at which the numbering began.
    clock_id: float = field(default=0.0, compare=False)

    def add_ticks(self, tick_count: int, interval: float) -> "Tick":
        return Tick(self.number + tick_count, self.start_time + tick_count * interval, self.clock_id)


@dataclass(eq=False)
class SiteRecord:
    """A site's reported counts and their origin. A site that is not open is either retired or closed."""

    name: str
    incarnation: int
    run_id: int
    host: str
    state_directory: str | None
    event_count: int
    rejected_count: int
    share: Share
    is_retired: bool = False
    claims: frozenset[Claim] = frozenset()
    # An error stopped the site while it followed its sources. Its counts are exact, but later events are missing.
    has_failed: bool = False
    held_file_count: int = 0
    network_version: int = 0
    unobserved_variables: list[str] = field(default_factory=list)
    # The part of each variable's counts that is imputed, if any. The array is replaced, never changed.
    imputed_totals: IntArray | None = None
    # Not stored, so an open site is stale from a coordinator restart until its snapshot.
    report_time: float | None = None
    # The last report may have been created long before it arrived.
    is_delayed: bool = False

    def is_extension_of(self, previous: "SiteRecord") -> bool:
        """Return whether this record has all events of `previous`, rather than replacing them."""
        is_same_stream = self.incarnation == previous.incarnation and self.event_count >= previous.event_count
        return is_same_stream and bool((self.share.counts >= previous.share.counts).all())

    def get_stale_time(self) -> float:
        """Return the time from which the site is stale unless it reports."""
        if not self.share.is_open:
            return math.inf if not self.has_failed else -math.inf
        return -math.inf if self.report_time is None or self.is_delayed else self.report_time + STALE_TIMEOUT

    def get_status(self, now: float, traffic: Traffic) -> SiteStatus:
        state: SiteState = "open" if self.share.is_open else "retired" if self.is_retired else "closed"
        return SiteStatus(
            self.name,
            "stale" if now >= self.get_stale_time() else state,
            self.event_count,
            self.rejected_count,
            None if self.report_time is None else now - self.report_time,
            self.held_file_count,
            self.network_version,
            self.unobserved_variables,
            traffic.bytes_up,
            traffic.bytes_down,
        )


@dataclass(eq=False)
class Epoch:
    """One run of levels under one dither seed. It changes the record only from its snapshot onwards."""

    id: int
    seed: int
    hello: Hello
    route: bytes
    # When the welcome or the latest acknowledgement was first sent. The site creates its next report after that.
    reply_time: float
    # The number of the latest exact read when the hello arrived. The snapshot is more recent than that read.
    read_number: int
    # With a half-life, the time of the welcome in ticks.
    position: float = 0.0
    sequence: int = 0
    # The acknowledgement of report `sequence`, repeated for a duplicate.
    ack_frame: bytes = b""
    is_closed: bool = False
    read_base: ReadBase | None = None

    def has_precedence(self, hello: Hello, now: float) -> bool:
        """Return whether this epoch awaits the snapshot that will replace the sender of `hello`.

        A running site with a shorter round trip could otherwise end every epoch of its replacement.
        """
        is_pending = self.hello.replace and self.sequence == 0 and now < self.reply_time + STALE_TIMEOUT
        return is_pending and not hello.replace and hello.incarnation != self.hello.incarnation
