"""`read_yaml`, in a process whose memory and CPU time are limited."""

EXPONENTIAL_ALIASES = "a0: &a0 {k: v}\n" + "".join(
    f"a{level + 1}: &a{level + 1} {{<<: [*a{level}, *a{level}]}}\n" for level in range(40)
)
CONTENT_BY_EXPECTED_OUTPUT = {
    "nested over 20 levels": "a: " + "[" * 40_000 + "]" * 40_000,
    "over 12 aliases": EXPONENTIAL_ALIASES,
    "bytes long": "a: 1\n" * 1_000_000,
    "month": "a: 2024-13-01",
    "{'a': [1], 'b': [1]}": "a: &x [1]\nb: *x",
}
READ_SCRIPT = """
import pathlib, sys
from htp_ros.core.io.yaml_file import InputError, read_yaml
for name in sys.argv[1:]:
    try:
        print(read_yaml(pathlib.Path(name)))
    except InputError as error:
        print(error)
"""


def test_yaml_over_a_limit_is_rejected_and_an_ordinary_alias_is_read(tmp_path, run_with_rlimits):
    paths = [tmp_path / f"{index}.yaml" for index in range(len(CONTENT_BY_EXPECTED_OUTPUT))]
    for path, content in zip(paths, CONTENT_BY_EXPECTED_OUTPUT.values(), strict=True):
        path.write_text(content)
    output_lines = run_with_rlimits(READ_SCRIPT, *paths).splitlines()
    for expected, line in zip(CONTENT_BY_EXPECTED_OUTPUT, output_lines, strict=True):
        assert expected in line
