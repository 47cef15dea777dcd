"""Passages in a memory-mapped Arrow file, whose text stays on disk until it is asked for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from cas_dist.data.records import Passage

SCHEMA = pa.schema([(name, pa.string()) for name in ("id", "title", "text")])
BATCH = 1024  # part of the format: every batch but the last has this many rows


def write_passages(path: Path, passages: Iterator[Passage], advance: Callable[[int], None]) -> None:
    with pa.ipc.new_file(str(path), SCHEMA) as file:
        while batch := list(islice(passages, BATCH)):
            file.write_batch(pa.RecordBatch.from_pylist([vars(each) for each in batch], SCHEMA))
            advance(len(batch))


class Passages:
    def __init__(self, path: Path) -> None:
        self._file = pa.ipc.open_file(pa.memory_map(str(path)))
        last = self._file.num_record_batches - 1
        self._count: int = last * BATCH + len(self._file.get_batch(last))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: int) -> Passage:
        number, place = divmod(int(row), BATCH)
        return Passage(*(column[place].as_py() for column in self._file.get_batch(number).columns))

    def at(self, rows: Iterable[int]) -> tuple[Passage, ...]:
        return tuple(self[row] for row in rows)

    def find(self, ids: Sequence[str]) -> dict[str, Passage]:
        table = self._file.read_all()
        wanted = pc.is_in(table["id"], pa.array(ids, pa.string()))
        return {row["id"]: Passage(**row) for row in table.filter(wanted).to_pylist()}
