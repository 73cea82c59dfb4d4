"""Measures txrocket and Apache RocketMQ side by side: `python -m benchmarks --help`."""
