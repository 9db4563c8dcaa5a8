"""From the messages of several sensors to one history and one id for each person.

`tracker.Tracker` is the entry point, and `config.TrackerConfig` holds its thresholds.

A *track* is the series of samples under one id of one sensor. A *tracklet* is a track that is built
from detections without ids. A *person* is a group of tracks. Positions are (N, 2) arrays in metres.
"""
