"""A broker's small state: topics, groups, consumer offsets and queue locks."""
