"""Whether a group may read a topic here, by pull or by pop."""

from txrocket._errors import Refusal
from txrocket.broker.config import BrokerConfig
from txrocket.broker.tables.groups import Groups
from txrocket.broker.tables.topics import Topics
from txrocket.broker.term import CurrentTerm
from txrocket.wire.bodies import GroupConfig, TopicConfig
from txrocket.wire.codes import Perm, ResponseCode


class ReadChecks:
    def __init__(
        self, config: BrokerConfig, topics: Topics, groups: Groups, term: CurrentTerm
    ) -> None:
        self._config = config
        self._topics = topics
        self._groups = groups
        self._term = term

    def admit(self, group_name: str, topic_name: str) -> tuple[GroupConfig, TopicConfig]:
        """Make Apache's checks, in its order."""
        term = self._term()
        term.check_readable()
        if not self._config.permission & Perm.READ:
            raise forbidden(f"{self._config.name} may not be read from (brokerPermission)")
        if (group := self._groups.by_name.get(group_name)) is None:
            term.provide_group(group_name)
            group = self._groups.require(group_name)
        if not group.consume_enable:
            raise forbidden(f"consuming is switched off for group {group_name}")
        topic = self._topics.require(topic_name)
        if not topic.perm & Perm.READ:
            raise forbidden(f"topic {topic_name} may not be read from (its perm is {topic.perm})")
        return group, topic


def forbidden(remark: str) -> Refusal:
    return Refusal(ResponseCode.NO_PERMISSION, remark)
