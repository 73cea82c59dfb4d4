"""The mqadmin of Apache 5.3.3, with a JVM for each command."""

import subprocess

from interop.harness import jvm
from interop.harness.process import clean_environment
from interop.harness.servers import Broker


def mqadmin_5(broker: Broker, *arguments: str) -> str:
    """All that it prints."""
    main_class, home = "org.apache.rocketmq.tools.command.MQAdminStartup", broker.folder / "tools"
    java = jvm.java_command("apache-5.3.3", main_class, home, jvm.LIGHT)
    command = [*java, *arguments, "-n", broker.namesrvs[0].address]
    ran = subprocess.run(
        command, env=clean_environment(), capture_output=True, text=True, timeout=90
    )
    return ran.stdout + ran.stderr
