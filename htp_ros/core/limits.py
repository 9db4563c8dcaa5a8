"""Input beyond these limits is rejected. Each is well above what a station concourse produces."""

MAX_PEOPLE_IN_MESSAGE = 10_000
MAX_SENSORS = 64
MAX_ID_LENGTH = 256  # characters
MAX_COORDINATE = 1e8  # metres; UTM northings reach 1e7


def sanitize_id(person_id: str) -> str:
    """Return `person_id`, or "" (no id) if it is longer than MAX_ID_LENGTH."""
    return person_id if len(person_id) <= MAX_ID_LENGTH else ""
