"""The network's scene context modules: ray distances to walls, and attention over routes.

N is the number of people, R that of routes per person, T that of forecast steps and K that of
modes. Vectors are in each person's own frame.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from htp_ros.core.surroundings import ROUTE_PAST, ROUTES_PER_PERSON
from htp_ros.model.batch import Batch
from htp_ros.model.config import ModelConfig
from htp_ros.model.features import (
    ROUTE_EVIDENCE_INDEX,
    SHORT_VELOCITY_INDEX,
    WALL_FEATURE_COUNT,
    count_route_features,
    count_track_features,
)
from htp_ros.model.initialization import init_near_zero

ROUTE_HEAD_COUNT = 4
_ROUTE_WIDTH = 48
_WALL_WIDTH = 128
_MISMATCH_FEATURE_COUNT = 10  # two 2-D mismatches, and three distances on two scales


class RouteAttentionOutput(NamedTuple):
    """The routes and their weights. Weights over R sum to under 1; the rest means "no route"."""

    velocity: Tensor  # (N, R, 2 * T) m/s along each route
    mismatch: Tensor  # (N, R, 4): route minus person, in position (m) and in velocity (m/s)
    head_weights: Tensor  # (N, ROUTE_HEAD_COUNT, R) for the best path
    gate: Tensor  # (N, T, ROUTE_HEAD_COUNT + 2): the gain of each head, then of the two mismatches
    mode_weights: Tensor  # (N, K, R) for the modes, without the route-free ones
    route_free_features: Tensor  # (N, count_route_free_features(config)): all inputs but routes


def count_route_free_features(config: ModelConfig) -> int:
    """Return the width of `RouteAttentionOutput.route_free_features` for `config`."""
    return config.query_tokens * config.width + _WALL_WIDTH


class WallEncoder(nn.Module):
    """An MLP over each person's ray distances and track features."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(WALL_FEATURE_COUNT + count_track_features(config), 2 * _WALL_WIDTH),
            nn.ReLU(),
            nn.Linear(2 * _WALL_WIDTH, _WALL_WIDTH),
            nn.ReLU(),
        )
        self.token_projection = nn.Linear(_WALL_WIDTH, config.width)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the (N, _WALL_WIDTH) embedding, and an (N, 1, width) token made from it."""
        embedding = self.mlp(torch.cat([batch.wall_features, batch.track_features], dim=1))
        return embedding, self.token_projection(embedding)[:, None]


class RouteComparison(NamedTuple):
    """How each of a person's routes differs from their own motion."""

    velocity: Tensor  # as in `RouteAttentionOutput`
    mismatch: Tensor  # as in `RouteAttentionOutput`
    velocity_residual: Tensor  # (N, R, 2 * T) `velocity` minus the person's
    squared_residual_norm: Tensor  # (N, R, 1) of `velocity_residual`
    descriptors: Tensor  # (N, R, features)
    prior_logits: Tensor  # (N, R, 1)


class RouteComparator(nn.Module):
    """Compares routes with each person's motion. It has no weights.

    A motion is T future velocities, ROUTE_PAST past positions relative to the present one, and the
    present position and velocity: V vectors, flattened to 2 * V values. It is linear in its inputs,
    so it takes one constant matrix, which is much faster than slices along an innermost axis of 2.
    """

    route_matrix: Tensor  # (2 * route points, 2 * V)
    person_matrix: Tensor  # (2 * (1 + ROUTE_PAST), 2 * V) from the velocity and the recent track
    mask_matrix: Tensor  # (H, 2 * V) from `observed_mask` to the past positions
    mask_bias: Tensor  # (2 * V,) 1 for all other values
    distance_matrix: Tensor  # (2 * V, 5) sums of squares, as `forward` splits them

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.future_width = 2 * config.horizon
        points = torch.eye(ROUTE_PAST + 1 + config.horizon)
        present = points[ROUTE_PAST, None]
        velocities = (points[ROUTE_PAST:] - points[ROUTE_PAST - 1 : -1]) / config.step
        route = torch.cat([velocities[1:], points[:ROUTE_PAST] - present, present, velocities[:1]])

        future = slice(config.horizon)
        past = slice(config.horizon, -2)
        person = torch.zeros(len(route), 1 + ROUTE_PAST)
        person[future, 0] = 1
        person[past, 1:] = torch.eye(ROUTE_PAST)
        person[-1, 0] = 1
        mask = torch.zeros(len(route), config.history)
        mask[past, -ROUTE_PAST - 1 : -1] = torch.eye(ROUTE_PAST)
        distances = torch.zeros(len(route), 5)
        distances[-2:, :2] = torch.eye(2)  # in present position, and in present velocity
        distances[past, 2] = 1 / ROUTE_PAST
        distances[-2:, 3] = 1
        distances[future, 4] = 1

        mask_matrix = mask.repeat_interleave(2, dim=0).T.contiguous()
        buffers = {
            "route_matrix": torch.kron(route.T.contiguous(), torch.eye(2)),
            "person_matrix": torch.kron(person.T.contiguous(), torch.eye(2)),
            "mask_matrix": mask_matrix,
            "mask_bias": 1 - mask_matrix.sum(dim=0),
            "distance_matrix": distances.repeat_interleave(2, dim=0),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, batch: Batch) -> RouteComparison:
        """Compare the routes in `batch` with its velocities and recent tracks."""
        route_motion = batch.route_points.flatten(2) @ self.route_matrix
        velocity = batch.velocities[:, SHORT_VELOCITY_INDEX : SHORT_VELOCITY_INDEX + 1]
        person = torch.cat([velocity, batch.recent_track], dim=1)
        person_motion = person.view(-1, 1, 2 * (1 + ROUTE_PAST)) @ self.person_matrix
        is_observed = torch.addmm(self.mask_bias, batch.observed_mask.float(), self.mask_matrix)
        residuals = (route_motion - person_motion) * is_observed[:, None]
        squared_distances, squared_mismatch, squared_residual_norm = (
            residuals.square() @ self.distance_matrix
        ).split([3, 1, 1], dim=2)
        descriptors = [
            residuals,
            (squared_distances + 1e-4).sqrt(),
            (-6 * squared_distances).exp(),
            batch.route_features,
        ]
        # The prior favours routes that match the present, and the learned scores correct it.
        is_route = batch.route_features[..., :1] > 0
        return RouteComparison(
            velocity=route_motion[..., : self.future_width],
            mismatch=residuals[..., -4:],
            velocity_residual=residuals[..., : self.future_width],
            squared_residual_norm=squared_residual_norm,
            descriptors=torch.cat(descriptors, dim=2),
            prior_logits=torch.where(is_route, 1 - squared_mismatch, -1e4),
        )


class RouteAttention(nn.Module):
    """Scores each route twice; the second score also depends on its agreement with the others."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.horizon = config.horizon
        self.has_route_evidence = config.route_version > 1
        query_width = config.query_tokens * config.width
        person_width = count_route_free_features(config)
        mode_count = config.modes - config.route_free_mode_count
        descriptor_width = (
            2 * (config.horizon + ROUTE_PAST)
            + _MISMATCH_FEATURE_COUNT
            + count_route_features(config)
        )
        summary_width = ROUTE_HEAD_COUNT * (_ROUTE_WIDTH + 1) + 2 * config.horizon
        hidden_width = 4 * config.width
        self.comparator = RouteComparator(config)
        self.norm = nn.LayerNorm(query_width)
        self.route_projection = nn.Linear(descriptor_width, _ROUTE_WIDTH)
        self.query_projection = nn.Linear(person_width, 2 * _ROUTE_WIDTH)
        self.score_1 = nn.Linear(_ROUTE_WIDTH, 1)
        self.refinement = nn.Linear(_ROUTE_WIDTH + 2, _ROUTE_WIDTH)
        self.context_projection = nn.Linear(_ROUTE_WIDTH, _ROUTE_WIDTH)
        self.score_2 = nn.Linear(_ROUTE_WIDTH, ROUTE_HEAD_COUNT + mode_count)
        self.fusion_mlp = nn.Sequential(
            nn.Linear(person_width + summary_width, hidden_width),
            nn.ReLU(),
            nn.Linear(hidden_width, config.head_width),
            nn.ReLU(),
        )
        # The query residual, the gates, and each mode's logit for following no route.
        self.output_sizes = [query_width, config.horizon * (ROUTE_HEAD_COUNT + 2), mode_count]
        self.output_projection = init_near_zero(
            nn.Linear(config.head_width, sum(self.output_sizes))
        )

    def forward(
        self, queries: Tensor, wall_embedding: Tensor, batch: Batch
    ) -> tuple[Tensor, RouteAttentionOutput]:
        """Return `queries` updated with the walls and the routes, and the routes' weights.

        Args:
            queries: (N, query_tokens, width) from the social transformer.
            wall_embedding: (N, _WALL_WIDTH) from `WallEncoder`.
            batch: Supplies the routes and each person's recent motion.
        """
        person = torch.cat([self.norm(queries.flatten(1)), wall_embedding], dim=1)
        first_query, second_query = self.query_projection(person)[:, None].chunk(2, dim=2)
        comparison = self.comparator(batch)
        prior_logits = comparison.prior_logits
        if self.has_route_evidence:
            # The segments of one passage share the prior weight of one.
            index = ROUTE_EVIDENCE_INDEX
            passage_fraction = batch.route_features[..., index : index + 1]
            prior_logits = prior_logits + (passage_fraction + 1e-3).log()
        prior_logits = prior_logits.view(-1, 1, ROUTES_PER_PERSON)

        tokens = (self.route_projection(comparison.descriptors) + first_query).relu()
        first_logits = self.score_1(tokens).transpose(1, 2) + prior_logits
        first_weights = _compute_route_weights(first_logits)

        agreement = self._compute_agreement(comparison, first_weights)
        refinement = self.refinement(torch.cat([tokens, *agreement], dim=2))
        context = self.context_projection(first_weights @ tokens) + second_query
        tokens = (tokens + refinement + context).relu()
        logits = self.score_2(tokens).transpose(1, 2) + prior_logits
        head_weights = _compute_route_weights(logits[:, :ROUTE_HEAD_COUNT])

        route_summary = [
            (head_weights @ tokens).flatten(1),
            head_weights.sum(dim=2),
            (head_weights[:, :1] @ comparison.velocity_residual).flatten(1),
        ]
        output = self.output_projection(self.fusion_mlp(torch.cat([person, *route_summary], dim=1)))
        query_residual, gate, mode_null_logits = output.split(self.output_sizes, dim=1)
        routes = RouteAttentionOutput(
            velocity=comparison.velocity,
            mismatch=comparison.mismatch,
            head_weights=head_weights,
            gate=0.3 * gate.unflatten(1, (self.horizon, ROUTE_HEAD_COUNT + 2)),
            mode_weights=_compute_route_weights(
                logits[:, ROUTE_HEAD_COUNT:], mode_null_logits[..., None] + 3
            ),
            route_free_features=person,
        )
        return queries + query_residual.unflatten(1, queries.shape[1:]), routes

    def _compute_agreement(self, comparison: RouteComparison, weights: Tensor) -> list[Tensor]:
        """Return each route's weighted mean distance and similarity to all routes, each (N, R, 1).

        `weights` is (N, 1, R).
        """
        residual = comparison.velocity_residual
        squared_norm = comparison.squared_residual_norm
        norm_sums = squared_norm + squared_norm.view(-1, 1, ROUTES_PER_PERSON)
        squared_distance = (norm_sums - 2 * (residual @ residual.transpose(1, 2))).relu()
        similarity = (squared_distance * (-5 / self.horizon)).exp()
        column_weights = weights.transpose(1, 2)
        return [squared_distance @ column_weights / self.horizon, similarity @ column_weights]


def _compute_route_weights(logits: Tensor, null_logits: Tensor | None = None) -> Tensor:
    """Return the softmax of `logits` (N, A, R) over R and a "no route" option, without that option.

    `null_logits` (N, A, 1) are the logits of that option; 0 by default.
    """
    logits = pad(logits, (0, 1)) if null_logits is None else torch.cat([logits, null_logits], dim=2)
    return logits.softmax(dim=2)[..., :-1]
