"""Creating one topic, with the user's overrides and within the limits of a managed Kafka service."""

import logging
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from kafka import errors

from ..models.images import MAX_IMAGE_BYTES
from .clients import Admin
from .sections import TopicOverrides

MAX_RECORD_BYTES = MAX_IMAGE_BYTES + 2**20
MANAGED_MAX_RECORD_BYTES = 8 * 2**20
"""The limit of MSK Serverless and of Confluent Cloud's smaller clusters."""
MANAGED_MIN_SEGMENT_BYTES = 50 * 2**20
"""The limit of Confluent Cloud."""

_CONFIG_ERRORS = (errors.PolicyViolationError, errors.InvalidConfigurationError, errors.InvalidRequestError)
_BROKER_DEFAULT = -1

log = logging.getLogger(__name__)


def create_topic(
    admin: Admin, name: str, partition_count: int, defaults: Mapping[str, Any], overrides: TopicOverrides
) -> str | None:
    """Return why the broker rejected the topic, or None if it exists now. Retriable errors are raised."""
    rejection = None
    for config in _iter_candidate_configs(defaults, overrides):
        options = {
            "num_partitions": partition_count,
            "replication_factor": overrides.replication_factor or _BROKER_DEFAULT,
            "configs": config,
        }
        (result,) = admin.create_topics({name: options}, raise_errors=False)["topics"]
        error = errors.for_code(result["error_code"])(result["error_message"])
        if isinstance(error, errors.NoError | errors.TopicAlreadyExistsError):
            if rejection:
                log.info("%s: the broker rejected the default topic config, and accepted %s", name, config)
            return None
        if error.retriable:
            raise error
        rejection = _describe_rejection(error)
        if not isinstance(error, _CONFIG_ERRORS):
            break
    return rejection


def _iter_candidate_configs(defaults: Mapping[str, Any], overrides: TopicOverrides) -> Iterator[dict[str, str]]:
    """Yield the defaults, then variants for the limits of managed services. `overrides` apply to all of them."""
    without_segments = {key: value for key, value in defaults.items() if not key.startswith("segment.")}
    large_segments = without_segments | {"segment.bytes": max(defaults["segment.bytes"], MANAGED_MIN_SEGMENT_BYTES)}
    yielded = []
    for base, record_bytes in product(
        (defaults, large_segments, without_segments), (MAX_RECORD_BYTES, MANAGED_MAX_RECORD_BYTES)
    ):
        config = overrides.apply_to({**base, "max.message.bytes": record_bytes})
        if config not in yielded:
            yielded.append(config)
            yield config


def _describe_rejection(error: errors.KafkaError) -> str:
    if isinstance(error, errors.AuthorizationError):
        return (
            "this login is not authorized to create or describe them; grant it access, "
            "or run `framewatch alerts --no-follow` once with a login that may create topics"
        )
    return f"{error}; check the settings topics.config, topics.omit, topics.replication_factor and partitions"
