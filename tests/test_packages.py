"""What the published crates hold. scripts/test-install builds and runs them."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]
EMBEDS = re.compile(r'include_(?:str|bytes|dir)!\(\s*(?:"([^"]+)")?|#\[path = "([^"]+)"')


def cargo(*arguments):
    return subprocess.run(["cargo", *arguments], cwd=REPOSITORY, check=True, stdout=subprocess.PIPE, text=True).stdout


PUBLISHED = {
    package["name"]: package
    for package in json.loads(cargo("metadata", "--format-version=1", "--no-deps"))["packages"]
    if package["publish"] is None
}


def embedded(crate, source):
    """The files that a source file takes in, relative to its crate."""
    for match in EMBEDS.finditer((crate / source).read_text()):
        path = match[1] or match[2]
        assert path, f"{source} must name what it embeds by a plain string"
        inside = path.removeprefix("$CARGO_MANIFEST_DIR/")
        target = Path(os.path.normpath(inside if inside != path else Path(source).parent / path))
        if (crate / target).is_dir():
            files = (file for file in (crate / target).iterdir() if file.is_file() and file.name != "README.md")
            yield from (str(target / file.name) for file in files)
        else:
            yield str(target)


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_crate_holds_its_licences_and_all_that_it_embeds(name):
    crate = Path(PUBLISHED[name]["manifest_path"]).parent
    held = set(cargo("package", "--list", "--allow-dirty", "--locked", "--package", name).splitlines())
    # Such modules are compiled only for tests.
    sources = [file for file in held if file.endswith(".rs") and not file.endswith("tests.rs")]
    needed = {file for source in sources for file in embedded(crate, source)}
    assert needed | {"LICENSE-APACHE", "LICENSE-MIT"} <= held
    if folder := {"rtvm": "tuning-db/", "rtvm-cli": "drivers/"}.get(name):
        assert any(file.startswith(folder) for file in needed)


def test_published_crates_need_only_published_ones():
    assert {"rtvm", "rtvm-cli"} <= PUBLISHED.keys()
    for package in PUBLISHED.values():
        for dependency in package["dependencies"]:
            if "path" in dependency and dependency["kind"] != "dev":
                assert dependency["name"] in PUBLISHED
                assert dependency["req"] != "*", f"{dependency['name']} needs a version"
