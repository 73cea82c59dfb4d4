"""The protobuf messages of RocketMQ's gRPC service, as far as a broker uses them.

They are in a pool of their own, as an SDK in the same process registers the same names in the
default one. Enumerations are declared as integers, which is what they are on the wire.
"""

from types import SimpleNamespace
from typing import Any, Final

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field

Proto = Any  # an instance of one of the classes in `messages`

# Each field is number:name:type. A type ends in * if it repeats, and in ? if its absence differs
# from its zero. `Time` stands for both a duration and a timestamp, which have the same fields.
FIELDS: Final = {
    "Time": "1:seconds:int64 2:nanos:int32",
    "Status": "1:code:int32 2:message:string",
    "Resource": "1:resource_namespace:string 2:name:string",
    "Address": "1:host:string 2:port:int32",
    "Endpoints": "1:scheme:int32 2:addresses:Address*",
    "Broker": "1:name:string 2:id:int32 3:endpoints:Endpoints",
    "MessageQueue": """1:topic:Resource 2:id:int32 3:permission:int32 4:broker:Broker
        5:accept_message_types:int32*""",
    "FilterExpression": "1:type:int32 2:expression:string",
    "Digest": "1:type:int32 2:checksum:string",
    "DeadLetterQueue": "1:topic:string 2:message_id:string",
    "SystemProperties": """1:tag:string? 2:keys:string* 3:message_id:string 4:body_digest:Digest
        5:body_encoding:int32 6:message_type:int32 7:born_timestamp:Time 8:born_host:string
        9:store_timestamp:Time 10:store_host:string 11:delivery_timestamp:Time
        12:receipt_handle:string? 13:queue_id:int32 14:queue_offset:int64?
        15:invisible_duration:Time 16:delivery_attempt:int32? 17:message_group:string?
        18:trace_context:string? 19:orphaned_transaction_recovery_duration:Time
        20:dead_letter_queue:DeadLetterQueue 21:lite_topic:string? 22:priority:int32?""",
    "Message": """1:topic:Resource 2:user_properties:map 3:system_properties:SystemProperties
        4:body:bytes""",
    # Settings
    "ExponentialBackoff": "1:initial:Time 2:max:Time 3:multiplier:float",
    "CustomizedBackoff": "1:next:Time*",
    "RetryPolicy": """1:max_attempts:int32 2:exponential_backoff:ExponentialBackoff
        3:customized_backoff:CustomizedBackoff""",
    "Publishing": "1:topics:Resource* 2:max_body_size:int32 3:validate_message_type:bool",
    "SubscriptionEntry": "1:topic:Resource 2:expression:FilterExpression",
    "Subscription": """1:group:Resource 2:subscriptions:SubscriptionEntry* 3:fifo:bool?
        4:receive_batch_size:int32? 5:long_polling_timeout:Time""",
    "Metric": "1:on:bool",
    "Settings": """1:client_type:int32? 3:backoff_policy:RetryPolicy 5:publishing:Publishing
        6:subscription:Subscription 8:metric:Metric""",
    "RecoverOrphanedTransactionCommand": "1:message:Message 2:transaction_id:string",
    "TelemetryCommand": """1:status:Status 2:settings:Settings
        5:recover_orphaned_transaction_command:RecoverOrphanedTransactionCommand""",
    # Calls
    "QueryRouteRequest": "1:topic:Resource 2:endpoints:Endpoints",
    "QueryRouteResponse": "1:status:Status 2:message_queues:MessageQueue*",
    "HeartbeatRequest": "1:group:Resource 2:client_type:int32",
    "HeartbeatResponse": "1:status:Status",
    "NotifyClientTerminationRequest": "1:group:Resource",
    "NotifyClientTerminationResponse": "1:status:Status",
    "SendMessageRequest": "1:messages:Message*",
    "SendResultEntry": """1:status:Status 2:message_id:string 3:transaction_id:string
        4:offset:int64 5:recall_handle:string""",
    "SendMessageResponse": "1:status:Status 2:entries:SendResultEntry*",
    "EndTransactionRequest": """1:topic:Resource 2:message_id:string 3:transaction_id:string
        4:resolution:int32 5:source:int32""",
    "EndTransactionResponse": "1:status:Status",
    "RecallMessageRequest": "1:topic:Resource 2:recall_handle:string",
    "RecallMessageResponse": "1:status:Status 2:message_id:string",
    "QueryAssignmentRequest": "1:topic:Resource 2:group:Resource 3:endpoints:Endpoints",
    "Assignment": "1:message_queue:MessageQueue",
    "QueryAssignmentResponse": "1:status:Status 2:assignments:Assignment*",
    "ReceiveMessageRequest": """1:group:Resource 2:message_queue:MessageQueue
        3:filter_expression:FilterExpression 4:batch_size:int32 5:invisible_duration:Time
        6:auto_renew:bool 7:long_polling_timeout:Time 8:attempt_id:string?""",
    "ReceiveMessageResponse": "1:status:Status 2:message:Message 3:delivery_timestamp:Time",
    "AckMessageEntry": "1:message_id:string 2:receipt_handle:string",
    "AckMessageRequest": "1:group:Resource 2:topic:Resource 3:entries:AckMessageEntry*",
    "AckMessageResultEntry": "1:message_id:string 2:receipt_handle:string 3:status:Status",
    "AckMessageResponse": "1:status:Status 2:entries:AckMessageResultEntry*",
    "ChangeInvisibleDurationRequest": """1:group:Resource 2:topic:Resource 3:receipt_handle:string
        4:invisible_duration:Time 5:message_id:string 7:suspend:bool?""",
    "ChangeInvisibleDurationResponse": "1:status:Status 2:receipt_handle:string",
    "ForwardMessageToDeadLetterQueueRequest": """1:group:Resource 2:topic:Resource
        3:receipt_handle:string 4:message_id:string 5:delivery_attempt:int32""",
    "ForwardMessageToDeadLetterQueueResponse": "1:status:Status",
}


def _declare(owner: DescriptorProto, declaration: str) -> None:
    number, name, marked = declaration.split(":")
    kind = marked.rstrip("*?")
    repeats = marked.endswith("*") or kind == "map"
    field = owner.field.add(name=name, number=int(number))
    field.label = Field.LABEL_REPEATED if repeats else Field.LABEL_OPTIONAL
    if kind == "map":
        entry = owner.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _declare(entry, "1:key:string")
        _declare(entry, "2:value:string")
        kind = f"{owner.name}.{entry.name}"
    if kind[0].isupper():
        field.type, field.type_name = Field.TYPE_MESSAGE, f".{kind}"
    else:
        field.type = getattr(Field, f"TYPE_{kind.upper()}")
    if marked.endswith("?"):
        field.proto3_optional, field.oneof_index = True, len(owner.oneof_decl)
        owner.oneof_decl.add(name=f"_{name}")


def _build() -> SimpleNamespace:
    file = FileDescriptorProto(name="txrocket.proto", syntax="proto3")
    for name, declarations in FIELDS.items():
        owner = file.message_type.add(name=name)
        for declaration in declarations.split():
            _declare(owner, declaration)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return SimpleNamespace(
        **{
            name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
            for name in FIELDS
        }
    )


messages: Final = _build()


def ms_of(time: Proto) -> int:
    return int(time.seconds * 1000 + time.nanos // 1_000_000)


def set_ms(time: Proto, ms: int) -> None:
    time.seconds, time.nanos = ms // 1000, ms % 1000 * 1_000_000
