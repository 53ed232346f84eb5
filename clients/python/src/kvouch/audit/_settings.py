"""What `audited` was told, and the settings of the receipts' producer that follow from it."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

DEFAULT_MS = 15_000
DEFAULT_TOPIC = "_kvouch-receipts"

log = logging.getLogger("kvouch.audit")


@dataclass(frozen=True)
class Dialect:
    """One library's spelling of the receipts' producer."""

    client_id: str
    defaults: Mapping[str, object]
    #: Prefixes of the settings that it takes from the audited client.
    inherited: tuple[str, ...]
    #: Those of them that hold no credential, and so may go to another cluster.
    harmless: tuple[str, ...]
    forbidden: tuple[str, ...]
    #: The names of the setting for the brokers, and that for the security protocol.
    servers: tuple[str, ...]
    protocol: str


@dataclass(frozen=True)
class Settings:
    interval_ms: int = DEFAULT_MS
    window_ms: int = DEFAULT_MS
    receipts_topic: str = DEFAULT_TOPIC
    receipts: Mapping[str, object] = field(default_factory=dict, repr=False)

    @classmethod
    def checked(cls, interval_ms: int, window_ms: int, topic: str, receipts: Mapping[str, object]) -> "Settings":
        return cls(_millis("interval_ms", interval_ms), _millis("window_ms", window_ms), topic, dict(receipts))

    def receipts_producer(self, dialect: Dialect, client: Mapping[str, object], session: bytes) -> dict[str, Any]:
        own = {name: value for name, value in self.receipts.items() if name not in dialect.forbidden}
        is_elsewhere = not _servers(dialect, own) <= _servers(dialect, client)
        prefixes = dialect.harmless if is_elsewhere else dialect.inherited
        inherited = {name: value for name, value in client.items() if name.startswith(prefixes)}
        # SASL could find the application's login by itself, as in Kerberos's cache.
        if is_elsewhere and dialect.protocol in inherited and not any(name.startswith("sasl") for name in own):
            inherited[dialect.protocol] = str(inherited[dialect.protocol]).upper().removeprefix("SASL_")
        # librdkafka has two names for some settings, and takes the later.
        config = {name: value for name, value in {**dialect.defaults, **inherited}.items() if name not in own} | own
        config[dialect.client_id] = f"{own.get(dialect.client_id, 'kvouch-receipts')}-{session[:4].hex()}"
        return config


def _servers(dialect: Dialect, settings: Mapping[str, object]) -> set[str]:
    """The setting may be a text or a list."""
    return {
        server for name in dialect.servers for server in re.findall(r"[^\s,'\"\[\]()]+", str(settings.get(name, "")))
    }


def _millis(name: str, value: object) -> int:
    if type(value) is int and 1 <= value <= 999_999_999:
        return value
    log.warning("%s is %r, not a number from 1 to 999999999; using %d", name, value, DEFAULT_MS)
    return DEFAULT_MS
