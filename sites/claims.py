"""The claims by which a site keeps other sites from counting its files and S3 objects.

A fingerprint is a sequence of short digests, so that one is a prefix of another exactly if the two overlap:

- A file's digests cover ever longer parts of it. A file that has grown overlaps with its earlier self.
- A path's digests are those of its directories. A directory overlaps with everything that reading it includes.
"""

import heapq
import os
import socket
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, filterfalse
from pathlib import Path

from xxhash import xxh32_digest

from streambn.errors import SourceError
from streambn.protocol.reports import MAX_CLAIM_FINGERPRINT_BYTES, MAX_LOCATION_LENGTH, Claim, ClaimKind
from streambn.tables.read_options import ReadOptions
from streambn.tables.sources import s3
from streambn.tables.sources.files import EventFile, FileSource, open_event_file
from streambn.tables.sources.listing import classify_sources, list_event_files, list_event_objects
from streambn.tables.sources.names import is_event_file, is_hidden_name, parse_log_path
from streambn.tables.sources.s3_client import S3_SCHEME, ObjectStoreError, get_endpoint

# Beyond this, every site keeps the locations with the lowest hashes, so that the samples of a directory intersect.
MAX_FILE_CLAIMS = 1024

_DIGEST_SIZE = 4
_HEAD_SIZE = 2**14
_BLOCK_SIZE = 2**12
_BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")


def format_location(text: str) -> str:
    """Return `text` as the protocol can carry it."""
    return text.encode(errors="replace").decode()[-MAX_LOCATION_LENGTH:]


def create_file_claims(sources: Sequence[str], options: ReadOptions) -> frozenset[Claim]:
    """Return the claims of the paths in `sources`, and of their present content. Pipes and topics have none here."""
    classified = classify_sources(sources)
    files, directories = (
        [name if s3.is_object_url(name) else os.path.realpath(name) for name in names]
        for names in (classified.files, classified.directories)
    )
    kind = ClaimKind.FOLLOWED if options.follow else ClaimKind.READ
    path_claims = [_create_path_claim(name, kind, options, is_file=False) for name in _select_sample(directories)]
    path_claims += [_create_path_claim(name, kind, options, is_file=True) for name in _select_sample(files)]
    objects: dict[str, s3.ObjectInfo] = {}
    for directory in directories:
        if not s3.is_object_url(directory):
            files += list_event_files([directory], options.format)
            continue
        try:
            objects |= {info.url: info for info in list_event_objects(directory, options.format)}
        except ObjectStoreError:
            # A follower retries the request, and its path claim covers the objects meanwhile.
            if not options.follow:
                raise
    content_claims = (_create_content_claim(name, objects.get(name)) for name in _select_sample([*files, *objects]))
    return frozenset([*path_claims, *(claim for claim in content_claims if claim.fingerprint)])


def convert_followed_claims(claims: Iterable[Claim], options: ReadOptions) -> frozenset[Claim]:
    """Return the claims of the content that the followed paths among `claims` have now."""
    sources = [claim.source for claim in claims if claim.kind is ClaimKind.FOLLOWED]
    sources = [source for source in sources if s3.is_object_url(source) or Path(source).exists()]
    return select_file_claims(create_file_claims(sources, options))


def select_file_claims(claims: Iterable[Claim]) -> frozenset[Claim]:
    """Return the claims of files' content, without those of paths and partitions."""
    return frozenset(claim for claim in claims if claim.kind is ClaimKind.COUNTED and claim.fingerprint)


def merge_claims(claims: frozenset[Claim], new_claims: frozenset[Claim]) -> frozenset[Claim]:
    """Add `new_claims`, and drop the claims that they supersede."""
    new_prefixes = {
        (claim.location, claim.fingerprint[:size])
        for claim in new_claims
        for size in range(0, len(claim.fingerprint) + 1, _DIGEST_SIZE)
    }
    followed_sources = {claim.source for claim in new_claims if claim.kind is ClaimKind.FOLLOWED}

    def is_superseded(claim: Claim) -> bool:
        if claim.kind is ClaimKind.COUNTED:
            return (claim.location, claim.fingerprint) in new_prefixes
        return claim.kind is ClaimKind.READ or claim.source in followed_sources

    merged = new_claims.union(filterfalse(is_superseded, claims))
    file_claims = select_file_claims(merged)
    sample = heapq.nsmallest(
        MAX_FILE_CLAIMS, file_claims, key=lambda claim: (_hash_text(claim.source), claim not in new_claims)
    )
    return (merged - file_claims).union(sample)


def _hash_text(text: str) -> bytes:
    return xxh32_digest(text.encode(errors="replace"))


def _select_sample(names: list[str]) -> list[str]:
    return heapq.nsmallest(MAX_FILE_CLAIMS, set(names), key=_hash_text)


def _create_content_claim(name: str, info: s3.ObjectInfo | None) -> Claim:
    """The fingerprint is empty if the file has no record yet, or cannot be read."""
    fingerprint = b""
    if s3.is_object_url(name):
        location = name
        if (info := info or s3.find_object(name)) and info.size:
            fingerprint = _hash_text(f"{info.size} {info.entity_tag}")
    else:
        with suppress(OSError, SourceError), open_event_file(name, None, threading.Event()) as file:
            fingerprint = b"".join(map(xxh32_digest, _read_samples(file)))
        # Rotation and compression keep the location. The first digest spares comparing all files of a log in pairs.
        log_path = parse_log_path(os.path.realpath(name)).log_path
        location = f"{socket.gethostname()}:{log_path} {fingerprint[:_DIGEST_SIZE].hex()}"
    return Claim(format_location(location), fingerprint, ClaimKind.COUNTED, format_location(name))


def _read_samples(file: EventFile) -> Iterator[bytes]:
    """Yield ever more of the first lines, and then the block before each power of two.

    Of a compressed file, only the first decompressed chunk is sampled.
    """
    chunk = FileSource(file).read_chunk() if file.compression else b""

    def read_bytes(size: int, offset: int) -> bytes:
        return chunk[offset : offset + size] if file.compression else file.read_bytes(size, offset)

    head = read_bytes(_HEAD_SIZE, 0)
    line_ends = list(accumulate(len(line) + 1 for line in head.split(b"\n")[:-1]))
    # A single line is usually a header, which files with other events share.
    line_count = 1 if head.startswith(b"{") else 2
    if len(line_ends) < line_count and b"\0" in head:
        yield head  # A small Parquet file.
    while line_count <= len(line_ends):
        yield head[: line_ends[line_count - 1]]
        line_count += max(1, line_count // 4)
    end = 2 * _HEAD_SIZE
    while len(block := read_bytes(_BLOCK_SIZE, end - _BLOCK_SIZE)) == _BLOCK_SIZE:
        yield block
        end *= 2


def _create_path_claim(name: str, kind: ClaimKind, options: ReadOptions, *, is_file: bool) -> Claim:
    """Local directories are identified by inode, because containers can share both a host name and a path."""
    if s3.is_object_url(name):
        # The same endpoint can be another server on each host.
        location = f"{socket.gethostname()} {endpoint}" if (endpoint := get_endpoint()) else "S3"
        components = name.removeprefix(S3_SCHEME).rstrip("/").split("/")
        identities = list(accumulate(components, "{}/{}".format))
    else:
        location = f"{socket.gethostname()} {_BOOT_ID_PATH.read_text() if _BOOT_ID_PATH.exists() else ''}".strip()
        components = list(Path(name).parts)
        directories = accumulate(components[: len(components) - is_file], os.path.join)
        identities = [f"{status.st_dev} {status.st_ino}" for status in map(os.stat, directories)]
        # A file is identified by its name, which outlasts a rotation.
        identities += [f"{identities[-1]} {components[-1]}"] * is_file
    # Reading a directory omits these, so they do not overlap with it.
    omitted = [index for index, component in enumerate(components) if is_hidden_name(component)]
    omitted += [len(components) - 1] * (is_file and not is_event_file(components[-1], options.format))
    fingerprint = b"".join(map(_hash_text, identities[max(omitted, default=0) :]))
    return Claim(format_location(location), fingerprint[:MAX_CLAIM_FINGERPRINT_BYTES], kind, format_location(name))
