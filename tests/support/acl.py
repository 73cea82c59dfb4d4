"""An ACL file for tests, and its accounts."""

from txrocket import Credentials

ADMIN = Credentials("operator", "operator-secret")
SHOP = Credentials("shop-app", "012345670")
STRANGER = Credentials("stranger", "12345678")

RULES = """\
globalWhiteRemoteAddresses:
accounts:
  - accessKey: operator
    secretKey: operator-secret
    admin: true
  - accessKey: shop-app
    secretKey: 012345670
    whiteRemoteAddress:
    defaultTopicPerm: DENY
    defaultGroupPerm: DENY
    topicPerms:
      - Orders=PUB|SUB
      - Outbox=PUB
      - Inbox=SUB
    groupPerms:
      - billing=SUB
  - accessKey: stranger
    secretKey: 12345678
    defaultTopicPerm: PUB|SUB
    defaultGroupPerm: SUB
    topicPerms:
      - Orders=DENY
    groupPerms:
"""


def write_rules(home, text=RULES, name="plain_acl.yml"):
    path = home / "conf" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path
