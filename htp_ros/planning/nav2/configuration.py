"""A user's Nav2 parameters, modified so that the controllers read ~/risk or ~/occupancy.

The values are in config/nav2_critic.yaml and config/nav2.yaml. This module decides where each
goes, and changes the parameters that must stay consistent with it.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from htp_ros.core.errors import InputError
from htp_ros.forecast.occupancy import MIN_SIDE_CELLS
from htp_ros.planning.nav2.controllers import (
    DEFAULT_CONTROLLER_NAME,
    DWB,
    GRID_CRITICS,
    MPPI,
    PURE_PURSUIT,
    Controller,
    describe_critic_use,
    describe_grid_use,
    find_controllers,
    find_critic,
)
from htp_ros.planning.nav2.parameter_tree import ParameterTree

CRITIC_PACKAGE = "htp_nav2_critic"
CONTROLLER_SERVER = "controller_server"
LOCAL_COSTMAP = ("local_costmap", "local_costmap")  # the node's namespace and name
FILTER_INFO_SERVER = "people_filter_info_server"
FILTER_NAME = "people_filter"
# Seconds without progress before a goal is aborted. A group can take Nav2's default of 10 to pass.
MIN_MOVEMENT_TIME_ALLOWANCE = 60.0
# At the weight that makes DWB yield to a person, it stops in front of any door that has a cost.
# With this cost_scaling_factor, a wall's cost ends within two cells.
DWB_COST_SCALING_FACTOR = 100.0
# Each inflation layer's cost scaling parameters, with Nav2's defaults.
INFLATION_LAYER_FACTORS = {
    "nav2_costmap_2d::InflationLayer": {"cost_scaling_factor": 10.0},
    "nav2_costmap_2d::LegacyInflationLayer": {"cost_scaling_factor": 10.0},
    "nav2_costmap_2d::AsymmetricInflationLayer": {
        "cost_scaling_factor_left": 4.0,
        "cost_scaling_factor_right": 4.0,
    },
}
DEFAULT_COSTMAP_LAYERS = ("static_layer", "obstacle_layer", "inflation_layer")


@dataclass(frozen=True)
class Nav2Configuration:
    """What nav2.launch.py starts Nav2 with."""

    parameters: dict[str, Any]  # a whole parameter file
    log_messages: list[str]  # what each controller does with the forecast, and side effects
    uses_grid: bool  # whether the filter's info server must be started


def configure_nav2(
    params_file: Path,
    config_directory: Path,
    *,
    avoidance: str,
    is_critic_installed: bool,
    namespace: str = "",
) -> Nav2Configuration:
    """Return the parameters in `params_file`, modified for the critic or for the grid.

    Args:
        params_file: The user's Nav2 parameters, which are not overwritten.
        config_directory: This package's config/ directory.
        avoidance: "critic", "grid", or "auto" for the critic if it can be used.
        is_critic_installed: Whether the package htp_nav2_critic has been built.
        namespace: The namespace of Nav2 and the predictor, without slashes at its ends.

    Raises:
        InputError: The file is not a Nav2 parameter file, or the critic was requested and cannot
            be used.
    """
    try:
        parameters = load_nav2_parameters(params_file)
        server = ParameterTree.from_document(parameters, CONTROLLER_SERVER)
        controllers = find_controllers(server)
        _raise_movement_time_allowance(server)
        if _should_use_critic(avoidance, controllers[0], is_critic_installed):
            config = yaml.safe_load((config_directory / "nav2_critic.yaml").read_bytes())
            _add_people_critic(server, controllers, config)
            messages = [describe_critic_use(server, controller) for controller in controllers]
            return Nav2Configuration(parameters, messages, uses_grid=False)

        config = yaml.safe_load((config_directory / "nav2.yaml").read_bytes())
        costmap = ParameterTree.from_document(parameters, *LOCAL_COSTMAP)
        messages = [describe_grid_use(server, controller) for controller in controllers]
        _add_keepout_filter(parameters, config, namespace)
        messages += _resize_costmap(costmap, config)
        for controller in controllers:
            if controller.can_weight_grid:
                messages += _set_grid_weight(server, controller, config)
        messages += _raise_inflation_factor(costmap, server, controllers, config)
        return Nav2Configuration(parameters, messages, uses_grid=True)
    except (InputError, yaml.YAMLError) as error:
        raise InputError(f"params_file {params_file}: {error}") from None


def load_nav2_parameters(params_file: Path) -> dict[str, Any]:
    """Read `params_file`, which must have a controller server and a local costmap."""
    parameters = yaml.safe_load(params_file.expanduser().read_bytes())
    for node_name in (LOCAL_COSTMAP[0], CONTROLLER_SERVER):
        if not isinstance(parameters, dict) or not isinstance(parameters.get(node_name), dict):
            raise InputError(f"there is no {node_name} at the top level")
    # The round trip expands YAML aliases, which would let a change to one controller reach
    # another, and which ROS cannot read.
    return json.loads(json.dumps(parameters, default=str))


def _should_use_critic(
    avoidance: str, first_controller: Controller, is_critic_installed: bool
) -> bool:
    if first_controller.plugin != MPPI:
        reason = f"the controller {first_controller.name} is not MPPI"
    elif not is_critic_installed:
        reason = f"{CRITIC_PACKAGE} is not built; see docs/nav2.md"
    else:
        return avoidance != "grid"
    if avoidance == "critic":
        raise InputError(f"avoidance:=critic cannot be used: {reason}")
    return False


def _raise_movement_time_allowance(server: ParameterTree) -> None:
    """Let a robot that waits for people keep its goal, with every progress checker."""
    humble_checker = server.get_value("progress_checker_plugin", "progress_checker")
    for checker in server.get_names("progress_checker_plugins", default=(humble_checker,)):
        name = f"{checker}.movement_time_allowance"
        allowance = server.get_number(name, MIN_MOVEMENT_TIME_ALLOWANCE)
        server.set_value(name, max(float(allowance), MIN_MOVEMENT_TIME_ALLOWANCE))


def _get_controller_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return the section of one of our config files that applies to each controller."""
    return config[CONTROLLER_SERVER]["ros__parameters"][DEFAULT_CONTROLLER_NAME]


def _add_people_critic(
    server: ParameterTree, controllers: list[Controller], config: dict[str, Any]
) -> None:
    """Apply `config`, which is config/nav2_critic.yaml, to each MPPI controller."""
    controller_config = _get_controller_config(config)
    for controller in controllers:
        if controller.plugin != MPPI:
            continue
        # PeopleCritic must come first: it replaces rollouts, which the other critics then score.
        critics = list(dict.fromkeys([*controller_config["critics"], *controller.critics]))
        values = {
            name: value
            for name, value in controller_config.items()
            if name in critics or not name.endswith("Critic")
        }
        server.set_values(values | {"critics": critics}, controller.prefix)


def _add_keepout_filter(parameters: dict[str, Any], config: dict[str, Any], namespace: str) -> None:
    """Add the filter of `config`, which is config/nav2.yaml, and its info server."""
    info_config = config[FILTER_INFO_SERVER]["ros__parameters"]
    # The topics are absolute, because the costmap has a namespace of its own.
    topic_prefix = f"/{namespace}" if namespace else ""
    topics = {
        name: topic_prefix + info_config[name] for name in ("mask_topic", "filter_info_topic")
    }
    ParameterTree.from_document(parameters, FILTER_INFO_SERVER).set_values(info_config | topics)

    costmap = ParameterTree.from_document(parameters, *LOCAL_COSTMAP)
    filter_config = config[LOCAL_COSTMAP[0]][LOCAL_COSTMAP[1]]["ros__parameters"][FILTER_NAME]
    costmap.set_values(filter_config, f"{FILTER_NAME}.")
    costmap.set_value(f"{FILTER_NAME}.filter_info_topic", topics["filter_info_topic"])
    costmap.set_value("filters", list(dict.fromkeys([*costmap.get_names("filters"), FILTER_NAME])))


def _resize_costmap(costmap: ParameterTree, config: dict[str, Any]) -> list[str]:
    """Make each side at least as long as in `config`, but no longer than the filter redraws.

    Returns:
        A warning for each side that became shorter.
    """
    costmap_config = ParameterTree.from_document(config, *LOCAL_COSTMAP)
    # Nav2's sides are whole metres. Its defaults are 5 m, and cells of 0.1 m.
    max_length = int(MIN_SIDE_CELLS * costmap.get_number("resolution", 0.1))
    messages = []
    for side in ("width", "height"):
        original_length = costmap.get_number(side, 5)
        length = min(max(original_length, costmap_config.get_value(side)), max_length)
        costmap.set_value(side, length)
        if length < original_length:
            messages.append(
                f"WARNING: the local costmap's {side} is reduced from {original_length} m to "
                f"{length} m, because Nav2's keep-out filter redraws only {MIN_SIDE_CELLS} cells"
            )
    return messages


def _set_grid_weight(
    server: ParameterTree, controller: Controller, config: dict[str, Any]
) -> list[str]:
    """Give the weight in `config` to the critic that scores the cost at the robot's centre.

    That critic is added if the controller lacks it. MPPI's ObstaclesCritic and DWB's
    ObstacleFootprint cannot take the weight instead: the first converts any cost to a distance
    from a wall, and the second scores the robot's outline, so a high weight on either closes doors.

    Returns:
        A log message if the critic was added.
    """
    class_name = GRID_CRITICS[controller.plugin]
    loaded_name = find_critic(server, controller, class_name)
    critic_prefix = f"{controller.prefix}{loaded_name or class_name}."
    server.set_values(_get_controller_config(config)[class_name], critic_prefix)
    if loaded_name:
        return []
    server.set_value(f"{controller.prefix}critics", [*controller.critics, class_name])
    if controller.plugin == MPPI:
        # Both critics check collisions, so they must agree on how.
        for name in ("consider_footprint", "inflation_layer_name"):
            value = server.get_value(f"{controller.prefix}ObstaclesCritic.{name}")
            if value is not None:
                server.set_value(critic_prefix + name, value)
    return [f"{class_name} is added to {controller.prefix}critics, to score the grid"]


def _raise_inflation_factor(
    costmap: ParameterTree,
    server: ParameterTree,
    controllers: list[Controller],
    config: dict[str, Any],
) -> list[str]:
    """Raise the inflation's cost scaling factor, so that the grid's weight leaves doors open.

    Nothing changes unless a controller got that weight.

    Returns:
        A log message that names the parameters that were set.
    """
    weighted_plugins = {entry.plugin for entry in controllers if entry.can_weight_grid}
    layer_factors = _get_inflation_factors(costmap)
    if not weighted_plugins or not layer_factors:
        return []
    costmap_config = ParameterTree.from_document(config, *LOCAL_COSTMAP)
    min_factor = costmap_config.get_value("inflation_layer.cost_scaling_factor")
    if DWB in weighted_plugins:
        min_factor = DWB_COST_SCALING_FACTOR
    factor = float(max(min_factor, *layer_factors.values()))

    copy_names = [name for entry in controllers for name in _find_factor_copies(server, entry)]
    for name in layer_factors:
        costmap.set_value(name, factor)
    for name in copy_names:
        server.set_value(name, factor)
    names = ", ".join([*layer_factors, *copy_names])
    return [f"Set to {factor:g}, so that the grid's weight leaves doors open: {names}"]


def _get_inflation_factors(costmap: ParameterTree) -> dict[str, float]:
    """Return the cost scaling parameters of the inflation layers that `costmap` loads, by name."""
    layers = costmap.get_names("plugins", DEFAULT_COSTMAP_LAYERS) + costmap.get_names("filters")
    factors = {}
    for layer in layers:
        default_plugin = "nav2_costmap_2d::InflationLayer" if layer == "inflation_layer" else ""
        plugin = costmap.get_value(f"{layer}.plugin", default_plugin)
        for name, default in INFLATION_LAYER_FACTORS.get(plugin, {}).items():
            factors[f"{layer}.{name}"] = costmap.get_number(f"{layer}.{name}", default)
    return factors


def _find_factor_copies(server: ParameterTree, controller: Controller) -> list[str]:
    """Return the parameters in which `controller` keeps a copy of the inflation's factor.

    A controller uses its copy to convert a cost back to a distance from a wall.
    """
    names = [
        name
        for name in server.get_values()
        if name.startswith(controller.prefix) and name.endswith("cost_scaling_factor")
    ]
    # These have a default, so they exist even if the file does not set them.
    if controller.plugin == PURE_PURSUIT:
        names.append(f"{controller.prefix}inflation_cost_scaling_factor")
    if "ObstaclesCritic" in controller.critics:  # Only Humble's version has a copy.
        names.append(f"{controller.prefix}ObstaclesCritic.cost_scaling_factor")
    return list(dict.fromkeys(names))
