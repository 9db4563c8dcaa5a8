"""The hyperparameters of a network, and the two presets."""

from dataclasses import dataclass

from htp_ros.core.errors import InputError
from htp_ros.core.settings import check_limits, define_setting
from htp_ros.core.skeleton.joints import JOINT_COUNT
from htp_ros.core.surroundings import ROUTE_PAST
from htp_ros.core.window import Timing

SKELETON_INPUTS = ("encoder", "st-gcn", "linear", "none")


@dataclass(frozen=True)
class ModelConfig:
    """The hyperparameters that determine a network's shape. The defaults are the `robot` preset.

    The field names are keys in a checkpoint's config.json, so renaming one needs an entry in
    migration.py and a new checkpoint format.
    """

    history: int = define_setting(9, "Observed history steps.", (4, 64))
    horizon: int = define_setting(12, "Forecast steps.", (1, 64))
    step: float = define_setting(0.4, "Seconds between consecutive steps.", (0.05, 2.0))

    skeleton: str = define_setting(
        "encoder", "`encoder` (frozen), `st-gcn` (the same, trained here), `linear` or `none`."
    )
    reconstruct: bool = define_setting(
        False, "Impute missing joints with the pretrained autoencoder, at inference only."
    )
    encoder_width: int = define_setting(32, "Encoder features per joint.", (4, 1024))
    encoder_layers: int = define_setting(3, "ST-GCN layers.", (1, 16))
    temporal_kernel: int = define_setting(3, "Frames that an ST-GCN layer spans; odd.", (1, 63))
    learn_non_bone_edges: bool = define_setting(
        True, "ST-GCN layers also learn edges between joints that share no bone."
    )
    decoder_width: int = define_setting(64, "Hidden width of the autoencoder's decoder.", (4, 4096))
    skeleton_tokens: int = define_setting(
        2, "Tokens per frame; must divide the 22 joints.", (1, JOINT_COUNT)
    )
    skeleton_frames: int = define_setting(
        4, "Newest history steps whose poses are encoded; 0 is all.", (0, 64)
    )
    use_pose_gate: bool = define_setting(
        True, "Learn to ignore a skeleton that is inconsistent with its track."
    )
    use_scene_context: bool = define_setting(
        True, "Take the map, the routes and which neighbour is the robot as inputs."
    )
    route_version: int = define_setting(
        2, "How routes are learned, searched and described; 2 also uses short tracks.", (1, 2)
    )
    use_direction_cues: bool = define_setting(
        True, "Take a new track's reported velocity and the facing direction as velocity inputs."
    )

    width: int = define_setting(64, "Features per token.", (4, 2048))
    heads: int = define_setting(4, "Attention heads; must divide `width`.", (1, 64))
    feed_forward: int = define_setting(128, "Hidden width of a transformer layer.", (4, 8192))
    dropout: float = define_setting(0.0, "Dropout probability in the transformers.", (0.0, 0.9))
    norm_first: bool = define_setting(True, "Normalise before each block, which trains faster.")
    update_all_tokens: bool = define_setting(
        False, "Layers update every token, not only those that the transformer returns."
    )
    cross_layers: int = define_setting(1, "Cross-modality transformer layers.", (1, 32))
    social_layers: int = define_setting(2, "Social transformer layers.", (1, 32))
    query_tokens: int = define_setting(3, "Tokens from which the future is decoded.", (1, 64))
    target_tokens: int = define_setting(
        3, "Tokens of the forecast person in the social transformer, queries first.", (1, 128)
    )
    neighbor_tokens: int = define_setting(
        1, "Tokens of each neighbour in the social transformer.", (1, 128)
    )
    max_neighbors: int = define_setting(12, "Neighbours per person, nearest first.", (1, 256))
    neighbor_radius: float = define_setting(
        12.0, "Distance in metres within which a person is a neighbour.", (0.0, 100.0)
    )

    head_width: int = define_setting(192, "Hidden width of the output head.", (4, 8192))
    modes: int = define_setting(
        20, "Alternative paths per person; 1 is the paper's single-path head.", (1, 128)
    )
    use_mode_covariance: bool = define_setting(
        True, "Give each mode its own covariance, which makes the modes a Gaussian mixture."
    )
    separate_paths: bool = define_setting(
        True, "Move best paths apart where two people would collide. It does not affect training."
    )

    def __post_init__(self) -> None:
        check_limits(self)
        if self.skeleton not in SKELETON_INPUTS:
            raise InputError(f"skeleton must be one of {SKELETON_INPUTS}, not {self.skeleton!r}")
        if self.temporal_kernel % 2 == 0:
            raise InputError(f"temporal_kernel must be odd, not {self.temporal_kernel}")
        if JOINT_COUNT % self.skeleton_tokens:
            raise InputError(
                f"skeleton_tokens ({self.skeleton_tokens}) must divide the {JOINT_COUNT} joints"
            )
        if self.width % self.heads:
            raise InputError(f"width ({self.width}) must be divisible by heads ({self.heads})")
        if not self.query_tokens <= self.target_tokens <= self.query_tokens + self.history:
            raise InputError(
                f"target_tokens ({self.target_tokens}) must be from query_tokens "
                f"({self.query_tokens}) to query_tokens + history "
                f"({self.query_tokens + self.history})"
            )
        if self.neighbor_tokens > self.target_tokens:
            raise InputError(
                f"neighbor_tokens ({self.neighbor_tokens}) must not exceed target_tokens "
                f"({self.target_tokens})"
            )
        if self.skeleton_frames > self.history:
            raise InputError(
                f"skeleton_frames ({self.skeleton_frames}) must not exceed history ({self.history})"
            )
        if self.use_scene_context and (self.modes == 1 or self.history <= ROUTE_PAST):
            raise InputError(
                f"use_scene_context needs modes ({self.modes}) above 1 and history "
                f"({self.history}) above {ROUTE_PAST}"
            )
        if self.modes == 1 and self.query_tokens != self.horizon:
            raise InputError(
                f"with modes 1, query_tokens ({self.query_tokens}) must equal horizon "
                f"({self.horizon})"
            )

    @property
    def timing(self) -> Timing:
        return Timing(self.history, self.horizon, self.step)

    @property
    def pose_frame_count(self) -> int:
        """The number of newest history steps whose poses are encoded."""
        return self.skeleton_frames or self.history

    @property
    def has_pose_gate(self) -> bool:
        return self.use_pose_gate and self.skeleton != "none"

    @property
    def has_mode_covariance(self) -> bool:
        return self.use_mode_covariance and self.modes > 1

    @property
    def route_free_mode_count(self) -> int:
        """The number of modes, last in the network's output, that do not depend on the routes."""
        has_route_evidence = self.use_scene_context and self.route_version > 1
        return 2 * self.modes // 5 if has_route_evidence and self.has_mode_covariance else 0


PRESETS = {
    "robot": ModelConfig(),
    "paper": ModelConfig(
        skeleton_frames=0,
        use_pose_gate=False,
        use_scene_context=False,
        route_version=1,
        use_direction_cues=False,
        encoder_width=128,
        temporal_kernel=9,
        learn_non_bone_edges=False,
        decoder_width=128,
        skeleton_tokens=JOINT_COUNT,
        width=128,
        feed_forward=1024,
        dropout=0.1,
        norm_first=False,
        update_all_tokens=True,
        cross_layers=6,
        social_layers=3,
        query_tokens=12,
        target_tokens=21,
        neighbor_tokens=21,
        max_neighbors=32,
        neighbor_radius=6.0,
        head_width=128,
        modes=1,
        use_mode_covariance=False,
        separate_paths=False,
    ),
}
