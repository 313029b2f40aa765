"""The standard tests that Deep Agents' own backend fails, whatever the server."""

import pytest

ABSOLUTE = "the suite expects relative paths, and Deep Agents' glob makes them absolute"
DISAGREEMENTS = {
    "test_glob": ABSOLUTE,
    "test_glob_basic_pattern": ABSOLUTE,
    "test_glob_hidden_files_explicitly": ABSOLUTE,
    "test_glob_with_character_class": ABSOLUTE,
    "test_glob_with_question_mark": ABSOLUTE,
    "test_glob_with_directories": "the suite expects directories, and Deep Agents' glob lists only files",
    "test_write_existing_file_fails": "the suite expects a refusal, and Deep Agents' write overwrites",
}


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name == "test_deepagents.py" and item.name in DISAGREEMENTS:
            item.add_marker(
                pytest.mark.xfail(reason=DISAGREEMENTS[item.name], raises=AssertionError, strict=True)
            )
