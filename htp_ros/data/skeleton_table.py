"""A recording's messages as one table, with a row per person and stamp."""

from collections.abc import Iterator, Sequence

import numpy as np

from htp_ros.core.arrays import Floats, Ints
from htp_ros.core.recording import Message, Skeletons
from htp_ros.core.skeleton.joints import JOINT_COUNT
from htp_ros.core.skeleton.layouts import get_layout


def flatten_messages(messages: Sequence[Message]) -> tuple[list[str], Floats, Ints]:
    """Return the id and the stamp of every row of `messages`, and the indices for `np.split`."""
    row_counts = [len(message.ids) for message in messages]
    ids = [person_id for message in messages for person_id in message.ids]
    stamps = np.repeat([message.stamp for message in messages], row_counts)
    return ids, stamps, np.cumsum(row_counts)[:-1]


class SkeletonTable:
    """The M skeletons of `messages` as rows, in the model's joint order.

    Attributes:
        ids: The id of each row.
        stamps: (M,) seconds.
        split_indices: Where `np.split` divides the rows back into the messages.
        values: (M, 22, 4) x, y and z in metres, and the confidence.
        joints: (M, 22, 3) a view of `values`.
    """

    def __init__(self, messages: Sequence[Skeletons]) -> None:
        self.ids, self.stamps, self.split_indices = flatten_messages(messages)
        blocks: list[Floats] = [np.empty((0, JOINT_COUNT, 4))]
        for message in messages:
            if len(message.ids):
                confidence = 1.0 if message.confidence is None else message.confidence
                confidences = np.broadcast_to(confidence, message.joints.shape[:2])
                values = np.dstack([message.joints, confidences])
                blocks.append(get_layout(message.layout).to_model(values))
        self.values = np.concatenate(blocks)
        self.joints = self.values[..., :3]

    def group_rows_by_id(self) -> Iterator[tuple[str, Ints]]:
        """Yield each id with its row indices, in order of time."""
        unique_ids, person_indices = np.unique(self.ids, return_inverse=True)
        order = np.lexsort((self.stamps, person_indices))
        row_groups = np.split(order, np.cumsum(np.bincount(person_indices))[:-1])
        return zip(unique_ids.tolist(), row_groups, strict=False)
