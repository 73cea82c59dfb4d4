"""The name by which `txrocket.testing` imports `ReactorThread`."""

from txrocket.client.threaded.reactor_thread import ReactorThread

Loop = ReactorThread
