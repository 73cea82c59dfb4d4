"""Signed requests, for an Apache broker with aclEnable=true."""

import os

from txrocket import Credentials, Message
from txrocket.blocking import Producer

credentials = Credentials(os.environ["ACCESS_KEY"], os.environ["SECRET_KEY"])
with Producer(credentials=credentials) as producer:
    print(producer.send(Message("Orders", "signed")).status.name)
