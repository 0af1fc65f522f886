from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from framewatch.models.errors import InputError
from framewatch.streams.database import get_format, open_database, read_database

SCHEMA = "CREATE TABLE cameras (name TEXT, frame_count INTEGER);"
MIGRATIONS = [
    "ALTER TABLE cameras ADD COLUMN site TEXT DEFAULT 'north'",
    "UPDATE cameras SET frame_count = frame_count + 1",
]


@pytest.fixture
def path(tmp_path):
    """A closed file of format 1 with one row. Its name needs escaping in a URI."""
    path = tmp_path / "data #1?.sqlite"
    with closing(open_database(path, SCHEMA, 1)) as database, database:
        database.execute("INSERT INTO cameras VALUES ('gate', 0)")
    return path


def read_rows(path, table):
    with read_database(path) as database:
        return [tuple(row) for row in database.execute(f"SELECT * FROM {table}")]


def test_each_migration_runs_once_and_keeps_the_id(path):
    about = read_rows(path, "about")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: open_database(path, SCHEMA, 3, MIGRATIONS).close(), range(8)))
    assert read_rows(path, "cameras") == [("gate", 1, "north")]
    assert read_rows(path, "about") == about


def test_a_new_file_has_the_schema_of_a_migrated_file(path, tmp_path):
    for file in (path, tmp_path / "new"):
        open_database(file, SCHEMA, 3, MIGRATIONS).close()
    assert read_rows(tmp_path / "new", "sqlite_schema") == read_rows(path, "sqlite_schema")


def test_a_failed_migration_leaves_the_previous_format(path):
    with pytest.raises(InputError, match="no such table: missing"):
        open_database(path, SCHEMA, 3, [MIGRATIONS[0], "DELETE FROM missing"])
    assert read_rows(path, "cameras") == [("gate", 0)]
    with read_database(path) as database:
        assert get_format(database, path, 3) == 1


def test_reading_creates_and_changes_no_file(path):
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    assert read_rows(path, "cameras") == [("gate", 0)]
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_reading_sees_the_commits_of_an_open_writer(path):
    with closing(open_database(path, SCHEMA, 1)) as database:
        with database:
            database.execute("UPDATE cameras SET frame_count = 7")
        assert read_rows(path, "cameras") == [("gate", 7)]
