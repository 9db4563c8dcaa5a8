"""The controllers in a controller server's parameters, and which of them react to the forecast."""

from dataclasses import dataclass

from htp_ros.planning.nav2.parameter_tree import ParameterTree

MPPI = "nav2_mppi_controller::MPPIController"
DWB = "dwb_core::DWBLocalPlanner"
PURE_PURSUIT = "nav2_regulated_pure_pursuit_controller::RegulatedPurePursuitController"
GRACEFUL = "nav2_graceful_controller::GracefulController"
DEFAULT_CONTROLLER_NAME = "FollowPath"
PEOPLE_CRITIC = "PeopleCritic"
# The critic of each controller whose weight config/nav2.yaml is tuned for.
GRID_CRITICS = {MPPI: "CostCritic", DWB: "BaseObstacle"}


@dataclass(frozen=True)
class Controller:
    """One entry of `controller_plugins`. For a rotation shim, this is its primary controller."""

    name: str  # as in `controller_plugins`
    plugin: str  # the class; empty if the file names none
    prefix: str  # of the dotted names of its parameters, with the final dot
    critics: tuple[str, ...]

    @property
    def can_weight_grid(self) -> bool:
        """Whether a weight on the grid makes it steer. Without critics it follows no path."""
        return self.plugin in GRID_CRITICS and bool(self.critics)


def find_controllers(server: ParameterTree) -> list[Controller]:
    """Return the controllers that Nav2 loads, given the controller server's parameters."""
    names = server.get_names("controller_plugins", default=(DEFAULT_CONTROLLER_NAME,))
    default_plugin = DWB if names == [DEFAULT_CONTROLLER_NAME] else ""
    controllers = []
    for name in names:
        prefix = f"{name}."
        # Lyrical's rotation shim nests the primary controller's parameters under
        # `primary_controller`. In earlier versions that is the class, and they share the prefix.
        if server.get_value(f"{prefix}primary_controller.plugin"):
            prefix += "primary_controller."
        plugin = server.get_value(f"{prefix}plugin", default_plugin)
        plugin = server.get_value(f"{prefix}primary_controller", plugin)
        critics = server.get_names(f"{prefix}critics") if plugin in GRID_CRITICS else []
        controllers.append(Controller(name, plugin, prefix, tuple(critics)))
    return controllers


def find_critic(server: ParameterTree, controller: Controller, class_name: str) -> str | None:
    """Return the name under which a controller loads a critic, or None if it does not.

    Args:
        server: The controller server's parameters.
        controller: An MPPI or DWB controller.
        class_name: The critic's class, without its namespace.
    """
    for name in controller.critics:
        # DWB takes the class from `class`, and adds the namespace and the suffix if it lacks them.
        loaded_class = server.get_value(f"{controller.prefix}{name}.class", name).split("::")[-1]
        if loaded_class.removesuffix("Critic") == class_name.removesuffix("Critic"):
            return name
    return None


def describe_critic_use(server: ParameterTree, controller: Controller) -> str:
    """Return a log message on what `controller` does when `server` is set up for the critic."""
    if controller.plugin != MPPI:
        return _describe_no_avoidance(
            controller,
            "ignores the forecast, because only MPPI can load the critic; see avoidance:=grid",
        )
    enabled_name = f"{controller.prefix}{PEOPLE_CRITIC}.enabled"
    if not server.get_value(enabled_name, True):
        return _describe_no_avoidance(
            controller, f"ignores the forecast, because {enabled_name} is false"
        )
    return f"Nav2's controller {controller.name} avoids people by the critic"


def describe_grid_use(server: ParameterTree, controller: Controller) -> str:
    """Return a log message on what `controller` does when `server` is set up for the grid."""
    if controller.can_weight_grid:
        return f"Nav2's controller {controller.name} avoids people by the grid"
    slowdown_name = f"{controller.prefix}use_cost_regulated_linear_velocity_scaling"
    if controller.plugin == PURE_PURSUIT and server.get_value(slowdown_name, True):
        behaviour = "can only slow down where the robot is already on a predicted path"
    elif controller.plugin == PURE_PURSUIT:
        behaviour = f"ignores the forecast, because {slowdown_name} is false"
    elif controller.plugin == GRACEFUL:
        behaviour = "ignores the forecast, because it reacts only to collision costs"
    elif controller.plugin in GRID_CRITICS:
        behaviour = f"ignores the forecast, because {controller.prefix}critics is empty"
    else:
        return (
            f"WARNING: Nav2's controller {controller.name} has an unknown plugin "
            f"({controller.plugin or 'none'}), so no weight is set for the grid. It ignores the "
            "forecast unless it gives weight to non-lethal costs in the local costmap"
        )
    return _describe_no_avoidance(controller, behaviour)


def _describe_no_avoidance(controller: Controller, behaviour: str) -> str:
    return (
        f"WARNING: Nav2's controller {controller.name} ({controller.plugin}) does not steer "
        f"around predicted paths. It {behaviour}"
    )
