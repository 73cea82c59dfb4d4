"""The Python client, against either make of server and beside the Java client."""
