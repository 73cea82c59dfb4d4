"""Rules for the code's shape that import-linter cannot check.

A leading underscore marks only a single-file module that lies beside public ones. Folders never
have one, and neither do the modules inside a private folder.
"""

import ast
import re
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "txrocket"
PUBLIC_FOLDERS = {Path(), Path("client"), Path("testing")}
MODULES = [path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py")]


def is_marked(name):
    return name.startswith("_") and not name.startswith("__")


def test_no_folder_has_an_underscore():
    folders = {name for module in MODULES for name in module.parent.parts}
    assert set(filter(is_marked, folders)) == set()


def test_only_modules_beside_public_ones_have_an_underscore():
    assert {module.parent for module in MODULES if is_marked(module.name)} == PUBLIC_FOLDERS


def attributes_in(module):
    nodes = ast.walk(ast.parse((PACKAGE / module).read_text()))
    return [node for node in nodes if isinstance(node, ast.Attribute)]


def test_only_replication_reads_the_role():
    readers = {
        "broker/replication" if "replication" in module.parts else str(module)
        for module in MODULES
        if module.parts[0] == "broker"
        and any(node.attr in ("role", "promotion_wait_ms") for node in attributes_in(module))
    }
    assert readers == {"broker/replication", "broker/config.py"}


def test_no_part_sets_an_attribute_of_a_part_that_it_holds():
    """It asks the owner instead. Plain values, such as settings and messages, are filled in."""
    own_values = "config|_namesrv_config|_message|_factory|_counts"
    values = re.compile(rf"(self\.({own_values})|message\._record)\.\w+")
    set_through_another = {
        f"{module}: {target}"
        for module in MODULES
        if module.parent.name != "grpc" or module.parts[0] == "grpc"  # protobuf's nest
        if module.name != "grpc_schema.py"
        for node in attributes_in(module)
        if isinstance(node.ctx, ast.Store)
        and isinstance(node.value, ast.Attribute)
        and not values.fullmatch(target := ast.unparse(node))
    }
    assert set_through_another == set()
