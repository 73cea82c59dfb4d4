"""A short, seeded fuzzing of the compiled loops under the sanitizers."""

import os
import random
import shutil

import pytest

from tests.support import sanitized, twins
from tests.support.send_frames import some_sends, spoiled
from txrocket.wire.records import encode_record


@pytest.mark.skipif("TXROCKET_PURE_PYTHON" in os.environ, reason="it builds its own extension")
@pytest.mark.skipif(not (shutil.which("gcc") or os.environ.get("CI")), reason="it needs gcc")
def test_no_input_makes_the_compiled_loops_stray_or_differ(tmp_path):
    sanitized.build(tmp_path)
    assert sanitized.run(tmp_path, sanitized.gcc_runtime(), __name__) == 0


if __name__ == "__main__":
    chance = random.Random(0)
    for _ in range(1000):
        twins.on_any_bytes(sends := some_sends(chance))
        twins.on_any_bytes(spoiled(chance, sends)[: chance.randrange(2 * len(sends))])
        twins.on_any_bytes(spoiled(chance, b"".join(map(encode_record, twins.on_sends(sends)))))
