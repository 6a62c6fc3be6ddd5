from pathlib import Path

import pytest

from recovery.scoring.record import FitRecord
from recovery.storage import store as store_module
from recovery.storage import writer as writer_module
from recovery.storage.records import Records
from recovery.storage.store import Store


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(writer_module, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(writer_module, "MAX_SMALL_FILES", 5)
    return Store(tmp_path)


def add_fit(writer, replication):
    records = Records(inputs={"job": {f"the file {replication}": "digest"}})
    records.append("job", replication, FitRecord("ok", "", {"mu": replication}), 0.1)
    writer.add(records)


def count_files(store):
    return len(list(store.directory.glob("store/fits/*")))


def test_compaction_bounds_the_file_count_and_keeps_rows_and_inputs(store):
    with store.open_writer("run") as writer:
        for replication in range(1, 24):
            add_fit(writer, replication)
            assert count_files(store) < 5
    assert count_files(store) == 1
    assert store.read_fits(["job"])["truth"].to_pylist() == [[x] for x in range(1, 24)]
    assert len(store.read_index()["job"].inputs) == 23


def test_a_crash_during_compaction_loses_no_row(store, monkeypatch):
    unlink = Path.unlink

    def interrupt_second_deletion(path, missing_ok=False):
        if path.suffix == ".parquet" and count_files(store) == 5:
            raise KeyboardInterrupt
        unlink(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", interrupt_second_deletion)
    writer = store.open_writer("run")
    with pytest.raises(KeyboardInterrupt):
        for replication in range(1, 6):
            add_fit(writer, replication)
    assert set(store.read_index()["job"].replications) == {1, 2, 3, 4, 5}


def test_a_reader_sees_every_row_while_files_are_compacted(store, monkeypatch):
    writer, read_fit_file = store.open_writer("run"), store_module.read_fit_file
    for replication in range(1, 5):
        add_fit(writer, replication)

    def compact_then_read(*arguments):
        if count_files(store) == 4:
            add_fit(writer, 5)
        return read_fit_file(*arguments)

    monkeypatch.setattr(store_module, "read_fit_file", compact_then_read)
    assert list(store.read_index()["job"].replications) == [1, 2, 3, 4, 5]
