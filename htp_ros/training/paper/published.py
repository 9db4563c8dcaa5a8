"""The results on JTA that Arashima, Kera and Kawamoto publish. Errors are in metres.

The paper is "Robust Human Trajectory Prediction via Self-Supervised Skeleton Representation
Learning". MPJPE is the mean distance between a reconstructed joint and the true one.
"""

MASKS = ("consistent", "random", "body_part")
# Table 1: (MPJPE, cosine similarity), by training mask and then by test mask in the order of MASKS.
SCORES_BY_MASK = {
    "consistent": ((0.058, 0.841), (0.201, 0.833), (0.215, 0.821)),
    "random": ((0.062, 0.912), (0.036, 0.935), (0.047, 0.928)),
    "body_part": ((0.213, 0.805), (0.183, 0.846), (0.051, 0.882)),
}
# Tables 2 and 5: MPJPE averaged over the test mask ratios, by training ratio and by encoder depth.
TEST_RATIOS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
MPJPE_BY_RATIO = {
    0.2: 0.070, 0.3: 0.058, 0.4: 0.051, 0.5: 0.046, 0.6: 0.047, 0.7: 0.051, 0.8: 0.066,
}  # fmt: skip
MPJPE_BY_DEPTH = {1: 0.058, 2: 0.047, 3: 0.046, 4: 0.051}
# Table 6: MPJPE of masked, visible and all joints, and the cosine similarity, by `hidden_only`.
SCORES_BY_LOSS = {False: (0.046, 0.026, 0.036, 0.935), True: (0.043, 0.218, 0.131, 0.899)}

# A test condition is the fraction of joints masked, or that the skeleton features are set to zero.
CLEAN_CONDITION = "0"
ZEROED_CONDITION = "zeroed"
CONDITIONS = (CLEAN_CONDITION, "0.2", "0.4", "0.6", ZEROED_CONDITION)
# Tables 3, 4 and 7 to 10: (ADE, FDE) in the order of CONDITIONS, as far as they are published.
_STANDARD = ((0.920, 1.884), (0.940, 1.916), (0.969, 1.957), (1.050, 2.090), (1.563, 3.186))
ERRORS_BY_VARIANT = {
    "standard": _STANDARD,
    "reconstruction": (_STANDARD[0], (0.927, 1.892), (0.940, 1.907), (0.973, 1.939), _STANDARD[4]),
    "corruption-trained": (
        (0.956, 1.948), (0.953, 1.942), (0.955, 1.946), (0.960, 1.955), (1.239, 2.355),
    ),
    "st-gcn": ((0.895, 1.810), (1.060, 2.094), (1.330, 2.646), (1.543, 3.106), (2.657, 4.868)),
    "st-gcn-reconstruction": ((0.895, 1.810), (0.902, 1.820), (0.969, 1.952), (1.357, 2.781)),
    "ours": ((0.898, 1.832), (0.913, 1.853), (0.934, 1.884), (1.017, 2.058), (2.389, 4.789)),
    "ours-reconstruction": ((0.898, 1.832), (0.903, 1.838), (0.910, 1.849), (0.933, 1.878)),
    "positions-only": ((0.99, 1.98),),  # from Saadatnejad et al., "Social-Transmotion"
}  # fmt: skip
# Table 11: (parameter count, milliseconds per sample on hardware that is not named).
COSTS_BY_VARIANT = {
    "standard": (3_188_546, 1.942),
    "reconstruction": (3_720_097, 2.132),
    "ours": (3_703_198, 2.099),
    "ours-reconstruction": (4_234_749, 2.273),
}
