"""The motion capture clips of each split."""

from collections.abc import Iterator

# By split and activity. CMU's clips are written as SUBJECT:NUMBERS.
MOCAP_CMU_CLIPS = {
    ("train", "locomotion"): """
        2:1-3 3:1-4 5:1 7:1-12 10:4 16:8,11-58 17:3 26:1 32:1-2 35:1-26,28-34 127:3-20""",
    ("train", "other"): """
        1:1-14 2:4-10 5:2-20 14:2,4-15,17-37 16:2-3,6-7,9-10 17:10 49:1-3,6-22 127:2,31
        135:2-7,9-11""",
    ("val", "locomotion"): "6:1 29:1",
    ("val", "other"): "29:2-5,7-9,11,14-17,19-25",
    ("test", "locomotion"): "8:1-11 9:1-12 12:1-3 27:1",
}
MOCAP_O3DE_CLIPS = {
    ("train", "locomotion"): """
        Acceleration1 Circles1 FreeRoaming1 Jog1 JogPivotTurn1 MixedLocomotion1 OutofRange1 Run1
        RunPivotTurn1 TurnOnSpot1 Walk1 WalkStopTurnPivot1 WalkTurns1""",
    ("train", "other"): "Crouching1 Jumps1 JumpsFreeRoam1 Pushes1",
    ("val", "locomotion"): "Snake1 WalkPivotTurn1",
    ("test", "locomotion"): "FreeRoaming2 Walk2 WalkStopTurn1",
}
# These clips of mocap/ keep the BVH conversion's short torso, as those of locomotion/ do. The list
# reproduces the clips on which the shipped weights were trained.
MOCAP_SHORT_TORSO_CLIPS = "6:1 7:1-12 8:1-11 10:4 12:1-3 26:1 27:1 32:1-2 35:1-26,28-34"

# By split. CMU's subject 123 is excluded: its clips are copies of subject 70's, which validate.
LOCOMOTION_CMU_CLIPS = {
    "train": """
        15:1,10 20:3,10,12 21:3,12 22:1 36:2 37:1 43:1 45:1 46:1 47:1 54:22 55:4 56:1 62:13
        69:1-9,11-15,20-26,28-43,45,47,50-56,58,62-63 76:11 77:22,28,31 78:2,28 81:2-4,17 82:10-15
        83:36-39 90:22,32 91:1-4,10-11,13-14,16-17,20,22-23,26-27,29,31,33-34,36,57,62 102:1,26
        104:1-2,6,8-12,19,22,27-30,32,35-36,39,44-46,55-57
        105:1-4,10-11,13-14,16-17,20,22-23,26-27,29,31,33-34,36,57,62 127:35
        136:1,5-8,10-12,20-30 137:29,42 139:22,28,30 142:1-2,4,6,8-10,12-15,17,19 144:3-4,33-34""",
    "val": "70:1-2,5-6,8-13 111:1,14,23-24,29,34-36 113:1,5-7,10,17,22,25-26 114:13,15",
    "test": """
        38:1-3 39:1-14 40:2 41:2 131:1,12 132:2,18,20-22,36,40 133:11-12,14-15,17,19-20,23-24""",
}
# The clips of Environment-aware-Motion-Matching. All are for training.
LOCOMOTION_EMM_CLIPS = """
    a1_1 a1_2 a1_3 a1_4 a1_5 a1_6 a2_1 a2_2 a2_3 a2_4 additional_basic_locomotion_1
    additional_basic_locomotion_2 basic_locomotion_1 basic_locomotion_2 circles_1 circles_2
    circles_3 circles_4 locomotion_dial locomotion_loops_1 locomotion_loops_2 locomotion_loops_3
    locomotion_loops_4 o1_1 o1_2 o1_3 o1_4 o1_5 o3_1 o3_2 snakes turn_in_place"""


def expand_cmu_names(clip_list: str) -> Iterator[str]:
    """Yield the file stems in `clip_list`: `2:1-3` gives 02_01, 02_02 and 02_03."""
    for entry in clip_list.split():
        subject, number_ranges = entry.split(":")
        for number_range in number_ranges.split(","):
            bounds = number_range.split("-")
            for number in range(int(bounds[0]), int(bounds[-1]) + 1):
                yield f"{int(subject):02}_{number:02}"
