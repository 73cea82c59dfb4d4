"""Runs the Python SDK on command, as a script. `drivers.py` describes the classes."""

import base64
import json
import os
import sys
import threading
import time
import traceback
from collections import Counter

import rocketmq
from rocketmq.grpc_protocol import FilterType
from rocketmq.v5.util import Misc


def configuration(access):
    credentials = rocketmq.Credentials(access["access_key"], access["secret_key"])
    return rocketmq.ClientConfiguration(access["endpoints"], credentials)


def subscriptions(wanted):
    filter_type = FilterType.SQL if wanted["sql"] else FilterType.TAG
    return {wanted["topic"]: rocketmq.FilterExpression(wanted["expression"], filter_type)}


def to_message(draft):
    message = rocketmq.Message()
    message.topic = draft["topic"]
    message.body = base64.b64decode(draft["body"])
    for key in draft["keys"]:
        message.keys = key  # The setter adds one.
    for name, value in draft["properties"].items():
        message.add_property(name, value)
    if draft["tag"]:
        message.tag = draft["tag"]
    if draft["message_group"]:
        message.message_group = draft["message_group"]
    if draft["deliver_at_ms"]:
        # The SDK takes seconds here, though it gives milliseconds back.
        message.delivery_timestamp = draft["deliver_at_ms"] // 1000
    return message


def to_view(message):
    fields = {
        "topic": message.topic,
        "body": base64.b64encode(message.body).decode(),
        "tag": message.tag,
        "keys": list(message.keys),
        "properties": message.properties,
        "message_group": message.message_group,
        "deliver_at_ms": message.delivery_timestamp or None,
        "message_id": message.message_id,
        "born_host": message.born_host,
        "born_ms": message.born_timestamp,
        "attempt": message.delivery_attempt,
        "is_corrupt": message.corrupted,
        "seen_ms": time.time_ns() // 1_000_000,
    }
    return {"$view": fields}


class Client:
    def __init__(self, client):
        self._client = client
        self._seen = []
        client.startup()

    def take(self):
        return [self._seen.pop(0) for _ in range(len(self._seen))]

    def close(self):
        threading.Thread(target=self._client.shutdown).start()


class SdkProducer(Client, rocketmq.TransactionChecker):
    def __init__(self, access, topics):
        self._transactions = {}
        super().__init__(rocketmq.Producer(configuration(access), topics, checker=self))

    def send(self, draft):
        receipt = self._client.send(to_message(draft))
        return {"message_id": receipt.message_id, "recall_handle": receipt.recall_handle or ""}

    def recall(self, topic, handle):
        return self._client.recall_message(topic, handle)

    def begin(self, draft):
        transaction = self._client.begin_transaction()
        message_id = self._client.send(to_message(draft), transaction).message_id
        self._transactions[message_id] = transaction
        return message_id

    def commit(self, message_id):
        self._transactions[message_id].commit()

    def rollback(self, message_id):
        self._transactions[message_id].rollback()

    def check(self, message):
        self._seen.append(to_view(message))
        verdict = message.properties.get("verdict", "TRANSACTION_RESOLUTION_UNSPECIFIED")
        return rocketmq.TransactionResolution.Value(verdict)


class SdkSimpleConsumer(Client):
    def __init__(self, access, wanted, poll_s):
        self._deliveries = {}
        arguments = configuration(access), wanted["group"], subscriptions(wanted), poll_s
        super().__init__(rocketmq.SimpleConsumer(*arguments))

    def receive(self, most, invisible_s):
        messages = self._client.receive(most, invisible_s)
        self._deliveries.update({message.message_id: message for message in messages})
        return list(map(to_view, messages))

    def ack(self, message_id):
        self._client.ack(self._deliveries[message_id])

    def hide(self, message_id, invisible_s):
        self._client.change_invisible_duration(self._deliveries[message_id], invisible_s)


class SdkPushConsumer(Client, rocketmq.MessageListener):
    def __init__(self, access, wanted):
        self._times_seen = Counter()
        arguments = configuration(access), wanted["group"], self, subscriptions(wanted)
        super().__init__(rocketmq.PushConsumer(*arguments))

    def consume(self, message):
        self._seen.append(to_view(message))
        self._times_seen[message.message_id] += 1
        if self._times_seen[message.message_id] > int(message.properties.get("failures", 0)):
            return rocketmq.ConsumeResult.SUCCESS
        return rocketmq.ConsumeResult.FAILURE


CLASSES = {each.__name__: each for each in (SdkProducer, SdkSimpleConsumer, SdkPushConsumer)}


def run(objects, command):
    if "open" in command:
        objects[command["object"]] = CLASSES[command["open"]](*command["arguments"])
        return None
    return getattr(objects[command["object"]], command["call"])(*command["arguments"])


def main():
    # Otherwise the SDK finds its address by connecting a socket to a public one.
    if Misc._Misc__LOCAL_IP is None:
        Misc._Misc__LOCAL_IP = "127.0.0.1"
    replies, sys.stdout = sys.stdout, sys.stderr  # What the SDK prints must not pass for a reply.
    objects = {}
    for command in map(json.loads, sys.stdin):
        try:
            outcome = {"result": run(objects, command)}
        except Exception as error:
            traceback.print_exc()
            outcome = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps({"id": command["id"], **outcome}), file=replies, flush=True)
    os._exit(0)  # Clients left open have threads that would keep it alive.


if __name__ == "__main__":
    main()
