"""The accounts of a guarded cluster, written for each make of broker."""

ADMIN = ("operator", "operator-secret")
# It may do everything but publish to READ_ONLY_TOPIC and consume as DENIED_GROUP.
SHOP = ("shop-app", "shop-secret")
READ_ONLY_TOPIC = "Inbox"
DENIED_GROUP = "audit"

PLAIN_ACL = f"""\
accounts:
  - accessKey: {ADMIN[0]}
    secretKey: {ADMIN[1]}
    admin: true
  - accessKey: {SHOP[0]}
    secretKey: {SHOP[1]}
    defaultTopicPerm: PUB|SUB
    defaultGroupPerm: SUB
    topicPerms:
      - {READ_ONLY_TOPIC}=SUB
    groupPerms:
      - {DENIED_GROUP}=DENY
"""

APACHE_RULES = [
    {"resource": "Topic:*", "actions": ["Pub", "Sub"], "decision": "Allow"},
    {"resource": "Group:*", "actions": ["Sub"], "decision": "Allow"},
    {"resource": f"Topic:{READ_ONLY_TOPIC}", "actions": ["Sub"], "decision": "Allow"},
    {"resource": f"Topic:{READ_ONLY_TOPIC}", "actions": ["Pub"], "decision": "Deny"},
    {"resource": f"Group:{DENIED_GROUP}", "actions": ["Sub"], "decision": "Deny"},
]

# The broker keeps the accounts, and only the proxy checks calls against them.
APACHE_BROKER_CONF = {
    f"{check}MetadataProvider": (
        f"org.apache.rocketmq.auth.{check}.provider.Local{check.capitalize()}MetadataProvider"
    )
    for check in ("authentication", "authorization")
}
APACHE_PROXY_CONF = {
    "authenticationEnabled": True,
    "authorizationEnabled": True,
    **{
        f"{check}MetadataProvider": (
            f"org.apache.rocketmq.proxy.auth.Proxy{check.capitalize()}MetadataProvider"
        )
        for check in ("authentication", "authorization")
    },
}
