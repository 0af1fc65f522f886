"""Every client against a broker that wants TLS and a password."""

import re

import httpx
import pytest
import trustme
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion
from support import jpegs, json_lines, street, wait_for, write_images

from framewatch.infra.broker import EmbeddedBroker, free_port
from framewatch.models.errors import InputError
from framewatch.streams.clients import admin_client
from framewatch.streams.settings import Settings

MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
LOGIN = "org.apache.kafka.common.security."


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name in ("broker", "client"):
        issued = authority.issue_cert("127.0.0.1")
        # Kafka reads only PKCS #8 keys.
        key = load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
        )
        (folder / f"{name}.pem").write_bytes(key + issued.cert_chain_pems[0].bytes())
    ports = dict(zip(["PLAINTEXT", "SASL_SSL", "SSL", "CONTROLLER"], [free_port() for _ in range(4)], strict=True))
    listeners = [f"{name}://127.0.0.1:{port}" for name, port in ports.items()]
    properties = {
        "listeners": ",".join(listeners),
        "advertised.listeners": ",".join(listeners[:3]),
        "controller.quorum.voters": f"1@127.0.0.1:{ports['CONTROLLER']}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms": ",".join(MECHANISMS),
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{LOGIN}plain.PlainLoginModule required user_ops="hunter2";',
        "listener.name.ssl.ssl.client.auth": "required",
    }
    for bits in (256, 512):
        properties[f"listener.name.sasl_ssl.scram-sha-{bits}.sasl.jaas.config"] = (
            f"{LOGIN}scram.ScramLoginModule required;"
        )
    for store, file in (("keystore", "broker.pem"), ("truststore", "ca.pem")):
        properties |= {f"ssl.{store}.type": "PEM", f"ssl.{store}.location": file}
    with EmbeddedBroker(folder, ports["PLAINTEXT"], properties) as broker:
        with admin_client(Settings(broker=broker.address)) as admin:
            for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
                assert admin.alter_user_scram_credentials(
                    [UserScramCredentialUpsertion("ops", mechanism, "hunter2")]
                ) == {"ops": None}
        yield folder, {name: f"127.0.0.1:{port}" for name, port in ports.items()}


@pytest.fixture
def broker(secured):
    return secured[1]["PLAINTEXT"]


@pytest.mark.parametrize("mechanism", [*MECHANISMS, "client certificate"])
def test_sender_worker_and_readers_all_log_in(secured, cluster, tmp_path, mechanism):
    folder, addresses = secured
    login = f'mechanism = "{mechanism}"\nusername = "ops"\npassword = "hunter2"'
    login = login if mechanism in MECHANISMS else f'cert_file = "{folder / "client.pem"}"'
    (tmp_path / "framewatch.toml").write_text(f'[kafka]\nca_file = "{folder / "ca.pem"}"\n{login}')
    cluster.env["FRAMEWATCH_BROKER"] = addresses["SASL_SSL" if mechanism in MECHANISMS else "SSL"]
    cluster.worker("camera")
    cluster.run("send", write_images(tmp_path / "frames", jpegs([street()[0] * 0])), "--camera", "bus")
    cluster.drain("camera")
    assert [line["kind"] for line in json_lines(cluster.run("alerts", "--no-follow", "--json"))] == ["black"]
    if mechanism == "SCRAM-SHA-512":
        cluster.start("console")
        url = wait_for(lambda: re.search(r"console is at (\S+)", cluster.log()))[1]
        wait_for(lambda: httpx.get(f"{url}/api/incidents").json()["rows"])
    assert "hunter2" not in cluster.log()


@pytest.mark.parametrize(
    ("listener", "change", "message"),
    [
        ("SASL_SSL", {"password": "hunter3"}, "refused the login of 'ops'"),
        ("SASL_SSL", {"password": "hunter3", "mechanism": "PLAIN"}, "refused the login of 'ops'"),
        ("SASL_SSL", {"ca_file": None}, "certificate is not trusted"),
        ("PLAINTEXT", {}, "does not speak TLS"),
        ("SASL_SSL", {"ca_file": "missing.pem"}, "kafka.ca_file"),
    ],
)
def test_a_failed_login_says_what_failed(secured, monkeypatch, listener, change, message):
    monkeypatch.setattr("framewatch.streams.clients.CONNECT_TIMEOUT_MS", 2500)
    kafka = {"ca_file": secured[0] / "ca.pem", "username": "ops", "password": "hunter2"} | change
    with (
        pytest.raises(InputError, match=message) as caught,
        admin_client(Settings(broker=secured[1][listener], kafka=kafka)),
    ):
        pass
    assert "hunter" not in str(caught.value)
