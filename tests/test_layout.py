"""The rule for underscores in the names of modules.

A leading underscore marks only a single-file module that lies beside public ones. Folders never
have one, and neither do the modules inside a private folder.
"""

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
