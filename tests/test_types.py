"""What `mypy --strict` makes of programs that use the client."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROGRAM = """\
import dataclasses

import attrs
import pydantic

from txrocket import Message, ReceivedMessage, aio, blocking, client

@dataclasses.dataclass
class Order:
    item: str

@attrs.frozen
class Refund:
    amount: int

class Payment(pydantic.BaseModel):
    amount: int

def one(message: ReceivedMessage) -> None: ...
def many(messages: list[ReceivedMessage]) -> None: ...
def order(body: Order) -> None: ...
def orders(bodies: list[Order]) -> None: ...
def refund(body: Refund) -> None: ...
def payment(body: Payment, message: ReceivedMessage) -> None: ...
def text(body: str) -> None: ...

topics = {"Orders": "*"}
Message("Orders", Order("tea"))
Message("Orders", 5)  # wrong
"""
USES = """\
STYLE.PushConsumer(None, "g", topics, one)
STYLE.PushConsumer(None, "g", topics, order, concurrency=3)
STYLE.PushConsumer(None, "g", topics, refund)
STYLE.PushConsumer(None, "g", topics, payment)
STYLE.PushConsumer(None, "g", topics, lambda message: print(message.body))
STYLE.PushConsumer(None, "g", topics, many, batch_size=3)
STYLE.PushConsumer(None, "g", topics, orders, batch_size=3)
STYLE.PushConsumer(None, "g", topics, many)  # wrong
STYLE.PushConsumer(None, "g", topics, orders)  # wrong
STYLE.PushConsumer(None, "g", topics, one, batch_size=3)  # wrong
STYLE.PushConsumer(None, "g", topics, text)  # wrong
"""


def test_only_wrong_uses_are_rejected_and_the_order_service_is_clean(tmp_path):
    source = PROGRAM + "".join(USES.replace("STYLE", s) for s in ("blocking", "aio", "client"))
    (program := tmp_path / "program.py").write_text(source)
    command = [sys.executable, "-m", "mypy", "--strict", program, "examples/order_service.py"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600).stdout
    wrong = [number for number, line in enumerate(source.splitlines(), 1) if "# wrong" in line]
    found = {(name, int(line)) for name, line in re.findall(r"(\w+)\.py:(\d+): error", report)}
    assert found == {("program", number) for number in wrong}, report
