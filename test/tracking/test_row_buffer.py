"""The stamp-ordered table, against a sorted list."""

import numpy as np

from htp_ros.tracking.row_buffer import RowBuffer


def test_rows_equal_sorted_list_while_buffer_grows_compacts_and_shrinks():
    rng = np.random.default_rng(0)
    buffer = RowBuffer(max_rows=10_000, position=np.empty((0, 2)))
    expected_rows = []
    for step in range(600):
        stamp = step + rng.uniform(-3, 0)
        positions = rng.normal(size=(rng.integers(20 if step < 200 else 3), 2))
        buffer.insert(stamp, len(positions), position=positions)
        buffer.trim(first_stamp=step - 20)
        expected_rows += [[stamp, *position] for position in positions.tolist()]
        expected_rows = [row for row in expected_rows if row[0] >= step - 20]
        expected_rows.sort(key=lambda row: row[0])

        rows = buffer.get_rows()
        assert np.column_stack([rows["stamp"], rows["position"]]).tolist() == expected_rows
