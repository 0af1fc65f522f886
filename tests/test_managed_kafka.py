"""A broker with ACLs and with the topic limits of managed Kafka services."""

import uuid

import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType
from support import jpegs, street, wait_for, write_images
from topic_policy import CLASS_NAME, write_policy_class

from framewatch.infra import doctor
from framewatch.infra.broker import EmbeddedBroker, free_port
from framewatch.infra.jars import fetch_jars
from framewatch.models.errors import InputError
from framewatch.streams.clients import admin_client
from framewatch.streams.deployments import CHUNK_BYTES
from framewatch.streams.sender import Sender
from framewatch.streams.settings import Settings
from framewatch.streams.topics import Topics, create_topics, topic_configs
from framewatch.streams.wire import Outgoing

MIB = 2**20
IMAGE = jpegs(street(count=1))[0]


def build_greater_pattern(limit):
    """Return a regular expression for the decimal numbers above `limit`."""
    digits = str(limit)
    alternatives = [rf"\d{{{len(digits) + 1},}}"]
    for index, digit in enumerate(digits):
        if digit != "9":
            alternatives.append(rf"{digits[:index]}[{int(digit) + 1}-9]\d{{{len(digits) - index - 1}}}")
    return f"(?:{'|'.join(alternatives)})"


# The topic prefix selects the rules, so that one broker can stand in for several services.
POLICY_RULES = {
    r".*topic=msk.*segment\..*": "segment configs cannot be set",
    rf".*topic=(msk|confluent).*max\.message\.bytes={build_greater_pattern(8 * MIB)}.*": "8 MiB at most",
    rf".*topic=confluent.*segment\.bytes=(?!{build_greater_pattern(50 * MIB - 1)}).*": "50 MiB at least",
    rf".*topic=confluent.*segment\.ms=(?!{build_greater_pattern(599_999)}).*": "10 minutes at least",
    r".*topic=strict.*retention\.bytes.*": "retention.bytes cannot be set",
    rf".*topic=strict.*max\.message\.bytes={build_greater_pattern(5 * MIB)}.*": "5 MiB at most",
}


@pytest.fixture(scope="module")
def addresses(tmp_path_factory):
    """The PLAINTEXT listener has all permissions; the SASL_PLAINTEXT listener has the logins."""
    class_directory = tmp_path_factory.mktemp("policy")
    write_policy_class(class_directory, POLICY_RULES)
    ports = {name: free_port() for name in ("PLAINTEXT", "SASL_PLAINTEXT", "CONTROLLER")}
    listeners = [f"{name}://127.0.0.1:{port}" for name, port in ports.items()]
    properties = {
        "listeners": ",".join(listeners),
        "advertised.listeners": ",".join(listeners[:2]),
        "controller.quorum.voters": f"1@127.0.0.1:{ports['CONTROLLER']}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
            'org.apache.kafka.common.security.plain.PlainLoginModule required user_limited="password";'
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "create.topic.policy.class.name": CLASS_NAME,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("framewatch.infra.broker.fetch_jars", lambda: [*fetch_jars(), class_directory])
        with EmbeddedBroker(tmp_path_factory.mktemp("managed"), ports["PLAINTEXT"], properties):
            patch.undo()
            yield {name: f"127.0.0.1:{port}" for name, port in ports.items()}


@pytest.fixture
def broker(addresses):
    return addresses["PLAINTEXT"]


def make_settings(broker, service, **values):
    return Settings(broker=broker, topic_prefix=f"{service}-{uuid.uuid4().hex[:6]}", partitions=1, **values)


def get_configs(settings):
    topics = Topics(settings.topic_prefix)
    with admin_client(settings) as admin:
        return {topics.short(name): config for name, config in topic_configs(admin, topics.configs).items()}


def grant_permission(cluster, addresses, operation, short_names):
    """Give the limited login `operation` on the topics, and make the cluster's commands use that login."""
    resources = [ResourcePattern(ResourceType.TOPIC, f"{cluster.prefix}.{name}") for name in short_names]
    acls = [ACL("User:limited", "*", operation, ACLPermissionType.ALLOW, resource) for resource in resources]
    login = {"username": "limited", "password": "password", "mechanism": "PLAIN", "tls": "false"}
    cluster.env["FRAMEWATCH_BROKER"] = addresses["SASL_PLAINTEXT"]
    cluster.env |= {f"FRAMEWATCH_KAFKA__{name.upper()}": value for name, value in login.items()}
    settings = Settings(broker=addresses["SASL_PLAINTEXT"], topic_prefix=cluster.prefix, kafka=login)
    with admin_client(cluster.settings) as admin:
        admin.create_acls(acls)
    with admin_client(settings) as admin:
        wait_for(lambda: {resource.resource_name for resource in resources} <= set(admin.list_topics()))
    return settings


@pytest.mark.parametrize(("service", "expected_segment_bytes"), [("msk", 1024 * MIB), ("confluent", 50 * MIB)])
def test_the_default_settings_work_on_a_managed_service(broker, service, expected_segment_bytes):
    settings = make_settings(broker, service)
    topics = Topics(settings.topic_prefix)
    create_topics(settings)
    configs = get_configs(settings)
    assert {config["max.message.bytes"] for config in configs.values()} == {str(8 * MIB)}
    assert configs["camera-state"]["segment.bytes"] == str(expected_segment_bytes)
    assert configs["camera-state"]["cleanup.policy"] == "compact"
    assert configs["frames"]["retention.bytes"] == str(1024 * MIB)
    with Sender(settings) as sender:
        with pytest.raises(InputError, match="over the limit of 8,386,560"):
            sender.send_frame("gate", IMAGE.ljust(8 * MIB), 0, 0)
        sender.send_frame("gate", IMAGE.ljust(8_386_560), 1, 0)
        sender.send(Outgoing(topics.models, b"chunk", bytes(CHUNK_BYTES), partition=0))
    with admin_client(settings) as admin:
        assert next(doctor._cluster(admin, settings))[:2] == ("ok", "topics")


def test_a_rejected_topic_config_names_the_settings_that_fix_it(broker, tmp_path):
    with pytest.raises(InputError, match=r"retention\.bytes cannot be set.*topics\.config, topics\.omit"):
        create_topics(make_settings(broker, "strict"))
    (tmp_path / "framewatch.toml").write_text(
        """
        [topics]
        replication_factor = 1
        omit = ["retention.bytes"]
        config = {max.message.bytes = 5242880, "compression.type" = "uncompressed"}
        [topics.overrides.frames]
        config = {retention.ms = 3600000}
        omit = ["compression.type"]
        """
    )
    settings = make_settings(broker, "strict")
    create_topics(settings)
    configs = get_configs(settings)
    assert {config["max.message.bytes"] for config in configs.values()} == {str(5 * MIB)}
    assert configs["frames"]["retention.ms"] == "3600000"
    assert configs["frames"]["compression.type"] == "producer"
    assert configs["alerts"]["retention.ms"] == str(30 * 86_400_000)
    assert configs["alerts"]["compression.type"] == "uncompressed"
    with admin_client(settings) as admin:
        assert next(doctor._cluster(admin, settings))[:2] == ("ok", "topics")


@pytest.mark.parametrize(
    ("topic_settings", "message"),
    [
        ({"replication_factor": 3}, r"replication factor of 3.*topics\.replication_factor"),
        ({"overrides": {"frame": {}}}, "topics.overrides: no topic 'frame'"),
    ],
)
def test_an_unusable_topic_setting_is_named(broker, topic_settings, message):
    with pytest.raises(InputError, match=message):
        create_topics(make_settings(broker, "plain", topics=topic_settings))


def test_a_login_that_may_write_only_to_frames_can_send(cluster, addresses, tmp_path):
    settings = grant_permission(cluster, addresses, ACLOperation.WRITE, ["frames"])
    image_directory = write_images(tmp_path / "images", [IMAGE])
    (tmp_path / "framewatch.toml").write_text('cameras.roof.watch = "images"')
    readers = cluster.start("cameras")
    cluster.run("send", image_directory, "--camera", "gate")
    wait_for(lambda: {record.key for record in cluster.records("frames")} == {b"gate", b"roof"})
    assert readers.poll() is None
    topics = Topics(cluster.prefix)
    with Sender(settings) as sender:
        assert sender.can_write(topics.frames)
        assert not sender.can_write(topics.reader_errors)
        with pytest.raises(InputError, match=f"{topics.control}: this login is not authorized"):
            sender.send(Outgoing(topics.control, b"key", b"value"))


def test_a_login_of_the_previous_release_gets_the_names_of_the_new_topics(cluster, addresses):
    topics = Topics(cluster.prefix)
    new_topics = [topics.heartbeats, topics.reader_errors, topics.coverage_state]
    with admin_client(cluster.settings) as admin:
        admin.delete_topics(new_topics)
    old_names = [topics.short(name) for name in topics.configs if name not in new_topics]
    settings = grant_permission(cluster, addresses, ACLOperation.DESCRIBE, old_names)
    with pytest.raises(InputError, match=f"cannot create the topics {', '.join(new_topics)}: this login"):
        create_topics(settings)
    with Sender(settings) as sender:
        assert not sender.can_write(topics.frames)
    cluster.send("alerts", "gate", b"{}").get(10)
    assert "lacks a permission" in cluster.run("alerts", "--no-follow", status=2).stderr
