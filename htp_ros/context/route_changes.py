"""Detection of a change of habit among the routes that a search has found."""

import numpy as np

from htp_ros.core.arrays import to_complex
from htp_ros.core.surroundings import PASSAGE_DURATION, ROUTE_PAST, NearbyRoutes

MAX_ANCHOR_DISTANCE = 1.2  # m from the person, for a route to count as evidence
MIN_OBSERVED_FRACTION = 0.7  # for the same purpose
BRANCH_DISTANCE = 3.0  # m between the last points of routes that take different branches
MIN_HABIT_DURATION = 8.1  # s with people in view; more than one person or group takes to pass


def withhold_outdated_routes(routes: NearbyRoutes) -> NearbyRoutes:
    """Mark a person's older routes as absent if people have stopped taking them.

    That is when all routes along the newest route's branch are newer than all routes along other
    branches, and both sets span MIN_HABIT_DURATION. Mixed traffic alternates between branches, so
    it rarely meets this condition.
    """
    points = to_complex(routes.points)
    is_evidence = abs(points[..., ROUTE_PAST]) < MAX_ANCHOR_DISTANCE
    is_evidence &= routes.known >= MIN_OBSERVED_FRACTION
    ages = np.where(is_evidence, routes.age, np.nan)
    ends = points[..., -1]
    newest_ends = ends[np.arange(len(ends)), np.fmin(ages, np.inf).argmin(axis=1), None]
    is_other_branch = abs(ends - newest_ends) > BRANCH_DISTANCE
    if not np.count_nonzero(is_other_branch & is_evidence):
        return routes

    # fmin and fmax ignore NaN, and give NaN for a person with no such route.
    new_ages = np.where(is_other_branch, np.nan, ages)
    old_ages = np.where(is_other_branch, ages, np.nan)
    oldest_new_age = np.fmax.reduce(new_ages, axis=1)
    change_age = np.fmin.reduce(old_ages, axis=1)
    has_changed = oldest_new_age < change_age
    if not np.count_nonzero(has_changed):
        return routes
    has_changed &= oldest_new_age - np.fmin.reduce(new_ages, axis=1) > MIN_HABIT_DURATION
    has_changed &= np.fmax.reduce(old_ages, axis=1) - change_age > MIN_HABIT_DURATION
    is_outdated = has_changed[:, None] & (routes.age > (change_age - PASSAGE_DURATION / 2)[:, None])
    return routes._replace(known=routes.known * ~is_outdated)
