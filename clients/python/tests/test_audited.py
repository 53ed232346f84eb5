"""`audited`, its settings, and what needs no broker. The rest is in crates/kvouch/tests/it/audit/python.rs."""

import socket
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import confluent_kafka
import kafka
import pytest
from reading import TOPICS, fields, number

from kvouch import audited
from kvouch.audit import _confluent, _kafka_python
from kvouch.audit._settings import Settings


@pytest.fixture
def nowhere() -> Iterator[str]:
    """The address of a port that refuses connections."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{port.getsockname()[1]}"


def test_importing_the_package_imports_no_library() -> None:
    program = "import sys, kvouch; print({'kafka', 'confluent_kafka'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize(
    "client", [dict, confluent_kafka.Message, kafka.KafkaAdminClient, audited(kafka.KafkaProducer)]
)
def test_only_a_plain_producer_or_consumer_class_is_taken(client: type) -> None:
    with pytest.raises(TypeError):
        audited(client)


@pytest.mark.parametrize("bad", [0, -1, "5", 1.5, True, 10**9])
def test_a_bad_interval_gives_the_default(bad: Any) -> None:
    assert Settings.checked(bad, 250, "receipts", {}) == Settings(15_000, 250, "receipts")


def test_the_receipts_producer_inherits_the_connection_and_nothing_else() -> None:
    connection = {"bootstrap.servers": "a", "sasl.password": "b", "ssl.ca.location": "c", "oauth_cb": print}
    client = connection | {"transactional.id": "d", "plugin.library.paths": "e", "on_delivery": print, "acks": 0}
    config = Settings().receipts_producer(_confluent.DIALECT, client, b"\xab" * 16)
    assert config == {**_confluent.DIALECT.defaults, **connection, "client.id": "kvouch-receipts-abababab"}


def test_overrides_beat_what_is_inherited_but_add_no_serializer() -> None:
    settings = Settings(receipts={"bootstrap_servers": "there", "client_id": "mine", "value_serializer": str})
    client = {"bootstrap_servers": ["here", "there"], "sasl_plain_password": "b", "group_id": "c"}
    expected = {"bootstrap_servers": "there", "sasl_plain_password": "b", "client_id": "mine-00000000"}
    dialect = _kafka_python.DIALECT
    assert settings.receipts_producer(dialect, client, bytes(16)) == {**dialect.defaults, **expected}


def test_no_credentials_go_to_other_servers() -> None:
    client = {"bootstrap.servers": "here", "security.protocol": "sasl_ssl", "ssl.ca.location": "ca"}
    secrets = {"sasl.password": "secret", "ssl.key.location": "secret", "oauth_cb": "secret"}
    for own, protocol in (({}, "SSL"), ({"sasl.username": "its own"}, "sasl_ssl")):
        settings = Settings(receipts={"metadata.broker.list": "there", **own})
        config = settings.receipts_producer(_confluent.DIALECT, client | secrets, bytes(16))
        assert "secret" not in config.values()
        assert (config["security.protocol"], config["ssl.ca.location"]) == (protocol, "ca")


def test_a_failed_send_reaches_the_application_and_is_in_doubt(nowhere: str, monkeypatch: pytest.MonkeyPatch) -> None:
    sent: list[bytes] = []

    def refuse(_: object, topic: str, key: bytes, value: bytes) -> None:
        sent.append(value)
        raise BufferError

    monkeypatch.setattr(_confluent._Courier, "send", refuse)
    errors = []
    config = {"bootstrap.servers": nowhere, "log_level": 0, "delivery.report.only.error": True}
    with audited(confluent_kafka.Producer)(config) as producer:
        producer.produce("orders", b"value", callback=lambda error, _: errors.append(error.code()))
        producer.purge()
    assert errors == [confluent_kafka.KafkaError._PURGE_QUEUE]
    assert [number(topic, 4) for topic in fields(sent[-1])[TOPICS]] == [1]


def test_a_bad_setting_of_the_receipts_producer_is_only_logged(nowhere: str, caplog: pytest.LogCaptureFixture) -> None:
    config = {"bootstrap.servers": nowhere, "log_level": 0, "group.id": "billing"}
    with audited(confluent_kafka.Consumer, receipts={"akcs": 1})(config) as consumer:
        assert consumer.poll(0) is None
    assert '"akcs"' in caplog.text
