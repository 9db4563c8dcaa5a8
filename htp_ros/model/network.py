"""Social-TransMotion on a frozen skeleton encoder.

Unlike the published model, it encodes each person once, in their own frame. The relative positions
of neighbours enter only at the social transformer, so the output depends on neither the order of
the people nor the origin of the fixed frame. N is the number of people and L that of tokens.
"""

import torch
from torch import Tensor, nn

from htp_ros.core.skeleton.joints import JOINT_COUNT
from htp_ros.model.batch import Batch
from htp_ros.model.config import ModelConfig
from htp_ros.model.context_encoder import RouteAttention, WallEncoder
from htp_ros.model.encoder import Autoencoder, Encoder
from htp_ros.model.features import HISTORY_FEATURE_COUNT, count_track_features
from htp_ros.model.heads import ModesHead, Output, PathHead
from htp_ros.model.initialization import create_embedding
from htp_ros.model.neighbors import EDGE_FEATURE_COUNT
from htp_ros.model.pose_modules import FeatureCentering, PoseGate, PoseTokenizer
from htp_ros.model.poses import POSE_CHANNEL_COUNT
from htp_ros.model.transformer import Transformer


class Network(nn.Module):
    """Forecasts every person in a batch.

    The attribute names of this module and of its submodules are checkpoint keys, so renaming one
    needs an entry in migration.py and a new checkpoint format.
    """

    calibration: Tensor  # (T, 2) scales of the standard deviation along and across the heading

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        uses_skeleton = config.skeleton != "none"
        uses_context = config.use_scene_context
        # With fewer queries than steps, the queries start from a projection of the whole input.
        projects_to_queries = config.query_tokens < config.horizon

        self.history_projection = nn.Linear(HISTORY_FEATURE_COUNT, width)
        self.time_encoding = create_embedding(config.history, width)
        self.query_embedding = create_embedding(config.query_tokens, width)
        self.track_projection = None
        if projects_to_queries:
            track_width = config.history * HISTORY_FEATURE_COUNT + count_track_features(config)
            self.track_projection = _create_query_mlp(track_width, config)
        if uses_skeleton:
            self.encoder = (
                nn.Linear(POSE_CHANNEL_COUNT, config.encoder_width)
                if config.skeleton == "linear"
                else Encoder(config)
            )
            self.encoder.requires_grad_(config.skeleton != "encoder")
            self.feature_centering = (
                FeatureCentering(config) if projects_to_queries else nn.Identity()
            )
            self.pose_tokenizer = PoseTokenizer(config)
            # The newest pose is the most informative one, which attention is slow to learn.
            self.pose_projection = None
            if projects_to_queries:
                self.pose_projection = _create_query_mlp(JOINT_COUNT * config.encoder_width, config)
        self.cross_modality_transformer = Transformer(
            config, config.cross_layers, config.target_tokens
        )
        self.edge_projection = nn.Sequential(
            nn.Linear(EDGE_FEATURE_COUNT, width), nn.ReLU(), nn.Linear(width, width)
        )
        self.social_transformer = Transformer(config, config.social_layers, config.query_tokens)
        self.head = ModesHead(config) if config.modes > 1 else PathHead(config)
        self.pose_imputer = None
        if config.reconstruct and uses_skeleton:
            self.pose_imputer = Autoencoder(config).requires_grad_(False)
        self.pose_gate = PoseGate(config) if config.has_pose_gate else None
        self.wall_encoder = WallEncoder(config) if uses_context else None
        self.route_attention = RouteAttention(config) if uses_context else None
        self.robot_embedding = nn.Parameter(torch.zeros(1, 1, width)) if uses_context else None
        self.register_buffer("calibration", torch.ones(config.horizon, 2), persistent=False)
        self.train()

    def train(self, mode: bool = True) -> "Network":
        """Set the training `mode`, except for pretrained modules, whose batch norms stay fixed."""
        super().train(mode)
        if self.config.skeleton == "encoder":
            self.encoder.eval()
        if self.pose_imputer is not None:
            self.pose_imputer.eval()
        return self

    def forward(self, batch: Batch) -> Output:
        """Forecast each person in `batch`.

        Training, the ONNX graph and the CUDA graphs all run this method. It must not branch on the
        values of a tensor, which a graph cannot do and for which a GPU would have to synchronise.
        """
        queries = self._build_queries(batch)
        # A product and one sum export to fewer nodes than a linear layer and a sum.
        history_bias = self.history_projection.bias + self.time_encoding
        tokens = [batch.history_features @ self.history_projection.weight.T + history_bias]
        token_masks = [_make_full_mask(batch, self.config.query_tokens), batch.observed_mask]
        wall_embedding = None
        if self.wall_encoder is not None:
            wall_embedding, wall_token = self.wall_encoder(batch)
            tokens.append(wall_token)
            token_masks.append(batch.wall_features.amax(dim=1, keepdim=True) > 0)

        if self.pose_gate is not None:
            pose_validity_logit, gate_residual = self.pose_gate(batch)
        else:
            pose_validity_logit = torch.zeros_like(batch.speed_scale)
            gate_residual = None
        # In a batch without skeletons every pose token would be masked.
        if self.config.skeleton != "none" and batch.poses.shape[2] > 0:
            pose_tokens, pose_token_mask, query_residual = self._encode_poses(
                batch, pose_validity_logit, gate_residual
            )
            queries = queries + query_residual
            tokens.append(pose_tokens)
            token_masks.append(pose_token_mask)

        person_tokens = self.cross_modality_transformer(
            torch.cat([queries, *tokens], dim=1), torch.cat(token_masks, dim=1)
        )
        if self.robot_embedding is not None:
            person_tokens = person_tokens + batch.is_robot[..., None] * self.robot_embedding
        queries = self._apply_social_attention(person_tokens, batch)

        # Positions need float32 in mixed-precision training: bfloat16 resolves 3 cm at 8 m.
        with torch.autocast("cuda" if queries.is_cuda else "cpu", enabled=False):
            queries = queries.float()
            routes = None
            if self.route_attention is not None and wall_embedding is not None:
                queries, routes = self.route_attention(queries, wall_embedding.float(), batch)
            return self.head(queries, batch, pose_validity_logit.float(), routes)

    def copy_matching_weights(self, source: "Network") -> None:
        """Copy each weight of `source` whose name and shape match; the others are unchanged."""
        target_weights = self.state_dict()
        source_weights = source.state_dict()
        # A source with more pose frames has encodings for the newest ones at the end.
        name = "pose_tokenizer.time_encoding"
        if name in source_weights:
            source_weights[name] = source_weights[name][-self.config.pose_frame_count :]
        matching_weights = {
            name: weight
            for name, weight in source_weights.items()
            if name in target_weights and target_weights[name].shape == weight.shape
        }
        self.load_state_dict(matching_weights, strict=False)

    def _build_queries(self, batch: Batch) -> Tensor:
        """Return the (N, query_tokens, width) queries, before the pose is added to them."""
        if self.track_projection is None:
            return self.query_embedding.expand(batch.history_features.shape[0], -1, -1)
        track = torch.cat([batch.history_features.flatten(1), batch.track_features], dim=1)
        return self.query_embedding + self.track_projection(track)

    def _encode_poses(
        self, batch: Batch, pose_validity_logit: Tensor, gate_residual: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return (N, L, width) pose tokens, their (N, L) mask, and a residual for the queries.

        Args:
            batch: Supplies the poses of D people, and each person's index into them.
            pose_validity_logit: (N,) from the pose gate.
            gate_residual: (N, query_tokens, width) from the pose gate; None without a gate.
        """
        poses = batch.poses
        pose_index = batch.pose_index
        # (N, F) 1 for a frame with a visible joint. Index -1 selects another person's pose.
        frame_visibility = poses[..., 3].amax(dim=1).T[pose_index]
        frame_visibility = torch.where(pose_index[:, None] < 0, 0.0, frame_visibility)
        token_mask = _expand_mask(frame_visibility > 0, self.config.skeleton_tokens)
        if self.pose_imputer is not None and not self.training:
            poses = self.pose_imputer.impute_joints(poses)
        joint_features = self.feature_centering(self.encoder(poses))
        tokens = self.pose_tokenizer(joint_features)[pose_index]

        query_residual: Tensor | float = 0.0
        if self.pose_projection is not None:
            newest_pose = joint_features[-1].transpose(0, 1).flatten(1)
            query_residual = self.pose_projection(newest_pose)[pose_index]
        residual_gain = frame_visibility.amax(dim=1).view(-1, 1, 1)
        if gate_residual is not None:
            validity = pose_validity_logit.sigmoid().view(-1, 1, 1)
            tokens = tokens * validity
            query_residual = query_residual + gate_residual
            residual_gain = residual_gain * validity
        return tokens, token_mask, query_residual * residual_gain

    def _apply_social_attention(self, person_tokens: Tensor, batch: Batch) -> Tensor:
        """Return (N, query_tokens, width) queries that have attended to the person's neighbours.

        `person_tokens` is (N, target_tokens, width).
        """
        tokens_per_neighbor = self.config.neighbor_tokens
        shared_tokens = person_tokens[:, :tokens_per_neighbor]
        # (N * M, tokens_per_neighbor, width), for M neighbours.
        neighbor_tokens = shared_tokens.index_select(0, batch.neighbor_indices.flatten())
        edge_embeddings = self.edge_projection(batch.edge_features.flatten(0, 1))
        neighbor_tokens = neighbor_tokens + edge_embeddings[:, None]
        token_count = batch.neighbor_indices.shape[1] * tokens_per_neighbor
        neighbor_tokens = neighbor_tokens.view(
            person_tokens.shape[0], token_count, self.config.width
        )
        tokens = torch.cat([person_tokens, neighbor_tokens], dim=1)
        person_mask = _make_full_mask(batch, self.config.target_tokens)
        neighbor_mask = _expand_mask(batch.neighbor_mask, tokens_per_neighbor)
        return self.social_transformer(tokens, torch.cat([person_mask, neighbor_mask], dim=1))


def _create_query_mlp(input_width: int, config: ModelConfig) -> nn.Module:
    """Return an MLP from (N, input_width) features to (N, query_tokens, width)."""
    return nn.Sequential(
        nn.Linear(input_width, config.feed_forward),
        nn.ReLU(),
        nn.Linear(config.feed_forward, config.query_tokens * config.width),
        nn.Unflatten(1, (config.query_tokens, config.width)),
    )


def _make_full_mask(batch: Batch, token_count: int) -> Tensor:
    """Return an (N, `token_count`) mask of true values for the people in `batch`."""
    return batch.observed_mask.new_ones(batch.observed_mask.shape[0], token_count)


def _expand_mask(mask: Tensor, repeat_count: int) -> Tensor:
    """Return `mask.repeat_interleave(repeat_count, dim=1)`, without synchronising with a GPU."""
    if repeat_count == 1:
        return mask
    return mask[..., None].expand(-1, -1, repeat_count).flatten(1)
