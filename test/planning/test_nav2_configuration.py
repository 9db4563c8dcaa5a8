"""The parameters and the log messages with which nav2.launch.py starts Nav2."""

import itertools
from pathlib import Path

import pytest
import yaml

from htp_ros.core.errors import InputError
from htp_ros.planning.nav2.configuration import LOCAL_COSTMAP, configure_nav2
from htp_ros.planning.nav2.controllers import DWB, GRACEFUL, MPPI, PURE_PURSUIT
from htp_ros.planning.nav2.parameter_tree import ParameterTree

CONFIG_DIRECTORY = Path(__file__).parents[2] / "config"
SHIM = "nav2_rotation_shim_controller::RotationShimController"
INFLATION = "nav2_costmap_2d::InflationLayer"
COSTMAP = {
    "width": 3,
    "height": 3,
    "resolution": 0.05,
    "plugins": ["margin"],
    "margin": {"plugin": INFLATION, "cost_scaling_factor": 2.5},
}
CONTROLLERS = {
    "Mppi": {"plugin": MPPI, "critics": ["CostCritic", "GoalCritic"]},
    "MppiObstacles": {"plugin": MPPI, "critics": ["ObstaclesCritic", "GoalCritic"]},
    "Dwb": {"plugin": DWB, "critics": ["BaseObstacle", "PathDist"], "BaseObstacle.scale": 0.02},
    "DwbFootprint": {"plugin": DWB, "critics": ["ObstacleFootprint", "PathDist"]},
    "Pursuit": {"plugin": PURE_PURSUIT, "inflation_cost_scaling_factor": 2.5},
    "Graceful": {"plugin": GRACEFUL},
    "Vendor": {"plugin": "vendor::Controller", "walls": {"cost_scaling_factor": 2.5}},
}


class ConfigurationView:
    """The result of `configure_nav2`, with each node's parameters by dotted name."""

    def __init__(self, configuration):
        self.parameters = configuration.parameters
        self.uses_grid = configuration.uses_grid
        self.log = "\n".join(configuration.log_messages)
        self.server = ParameterTree.from_document(self.parameters, "controller_server").get_values()
        self.costmap = ParameterTree.from_document(self.parameters, *LOCAL_COSTMAP).get_values()


@pytest.fixture
def configure(tmp_path):
    """Return a function that configures Nav2 for `controllers`: names of CONTROLLERS, or a dict."""

    def run(controllers, avoidance="grid", costmap=COSTMAP, server=(), **options):
        if not isinstance(controllers, dict):
            controllers = {name: CONTROLLERS[name] for name in controllers}
        server = {"controller_plugins": list(controllers), **controllers, **dict(server)}
        document = {
            "controller_server": {"ros__parameters": server},
            "local_costmap": {"local_costmap": {"ros__parameters": costmap}},
        }
        params_file = tmp_path / "robot.yaml"
        params_file.write_text(yaml.safe_dump(document))
        options.setdefault("is_critic_installed", True)
        return ConfigurationView(
            configure_nav2(params_file, CONFIG_DIRECTORY, avoidance=avoidance, **options)
        )

    return run


def wrap_in_shim(form, controller):
    """Return `controller` behind a rotation shim of that `form`, and its parameters' prefix."""
    if form == "flat":
        return controller | {"plugin": SHIM, "primary_controller": controller["plugin"]}, "Path."
    if form == "nested":
        return {"plugin": SHIM, "primary_controller": controller}, "Path.primary_controller."
    if form == "dotted":
        dotted = {f"primary_controller.{name}": value for name, value in controller.items()}
        return dotted | {"plugin": SHIM}, "Path.primary_controller."
    return controller, "Path."


parametrize_shims = pytest.mark.parametrize("form", ["none", "flat", "nested", "dotted"])


@parametrize_shims
def test_people_critic_comes_first_in_mppi_behind_any_shim(configure, form):
    mppi = {"plugin": MPPI, "critics": ["GoalCritic", "PeopleCritic"], "PeopleCritic.timeout": 2.0}
    controller, prefix = wrap_in_shim(form, mppi)
    result = configure({"Path": controller}, "auto")
    assert not result.uses_grid
    assert result.server[f"{prefix}critics"] == ["PeopleCritic", "TwirlingCritic", "GoalCritic"]
    assert result.server[f"{prefix}PeopleCritic.timeout"] == 2.0
    assert result.server[f"{prefix}gamma"] == 0
    assert result.server[f"{prefix}GoalCritic.cost_weight"] == 15
    assert f"{prefix}PathAlignCritic.cost_weight" not in result.server
    assert result.log == "Nav2's controller Path avoids people by the critic"


def test_critic_changes_every_mppi_controller_and_nothing_else(configure):
    result = configure(["Mppi", "MppiObstacles", "Dwb"], "auto")
    assert result.server["Mppi.critics"][0] == "PeopleCritic"
    assert result.server["MppiObstacles.critics"][0] == "PeopleCritic"
    assert result.parameters["controller_server"]["ros__parameters"]["Dwb"] == CONTROLLERS["Dwb"]
    assert result.parameters["local_costmap"]["local_costmap"]["ros__parameters"] == COSTMAP
    assert result.parameters.keys() == {"local_costmap", "controller_server"}
    assert f"WARNING: Nav2's controller Dwb ({DWB}) does not steer" in result.log


def test_disabled_people_critic_stays_disabled_and_is_reported(configure):
    result = configure({"Path": CONTROLLERS["Mppi"] | {"PeopleCritic": {"enabled": False}}}, "auto")
    assert result.server["Path.PeopleCritic.enabled"] is False
    assert "Path.PeopleCritic.enabled is false" in result.log
    assert "avoids people" not in result.log


@pytest.mark.parametrize(
    "is_installed, first, reason",
    [(False, "Mppi", "is not built"), (True, "Dwb", "Dwb is not MPPI")],
)
def test_auto_falls_back_to_the_grid_and_critic_fails(configure, is_installed, first, reason):
    result = configure([first, "MppiObstacles"], "auto", is_critic_installed=is_installed)
    assert result.uses_grid
    assert "PeopleCritic" not in result.server["MppiObstacles.critics"]
    assert result.server["MppiObstacles.CostCritic.cost_weight"] == 60
    with pytest.raises(InputError, match=reason):
        configure([first, "MppiObstacles"], "critic", is_critic_installed=is_installed)


@parametrize_shims
@pytest.mark.parametrize(
    "name, critic, weight_name, expected_weight",
    [
        ("Mppi", "CostCritic", "cost_weight", 60),
        ("MppiObstacles", "CostCritic", "cost_weight", 60),
        ("Dwb", "BaseObstacle", "scale", 1),
        ("DwbFootprint", "BaseObstacle", "scale", 1),
    ],
)
def test_grid_weight_goes_only_to_a_loaded_critic(
    configure, form, name, critic, weight_name, expected_weight
):
    controller, prefix = wrap_in_shim(form, CONTROLLERS[name])
    result = configure({"Path": controller})
    original_critics = CONTROLLERS[name]["critics"]
    assert result.server[f"{prefix}critics"] == list(dict.fromkeys([*original_critics, critic]))
    weights = [key for key in result.server if key.endswith((".cost_weight", ".scale"))]
    assert weights == [f"{prefix}{critic}.{weight_name}"]
    assert result.server[weights[0]] == expected_weight
    assert "Path avoids people by the grid" in result.log
    assert (f"{critic} is added" in result.log) == (critic not in original_critics)


@pytest.mark.parametrize(
    "critic, parameters",
    [("BaseObstacleCritic", {}), ("Walls", {"Walls.class": "dwb_critics::BaseObstacleCritic"})],
)
def test_dwb_critic_is_found_under_another_name(configure, critic, parameters):
    result = configure({"Path": {"plugin": DWB, "critics": [critic], **parameters}})
    assert result.server["Path.critics"] == [critic]
    assert result.server[f"Path.{critic}.scale"] == 1


def test_cost_critic_is_enabled_at_the_power_that_its_weight_assumes(configure):
    settings = {"enabled": False, "cost_power": 2, "critical_cost": 250.0}
    server = configure({"Path": CONTROLLERS["Mppi"] | {"CostCritic": settings}}).server
    assert [server[f"Path.CostCritic.{name}"] for name in settings] == [True, 1, 250]


def test_added_cost_critic_checks_collisions_as_the_obstacles_critic_does(configure):
    footprint = {"ObstaclesCritic": {"consider_footprint": True}}
    result = configure({"Path": CONTROLLERS["MppiObstacles"] | footprint})
    assert result.server["Path.CostCritic.consider_footprint"] is True


@parametrize_shims
@pytest.mark.parametrize(
    "controller, expected_message",
    [
        (CONTROLLERS["Pursuit"], "can only slow down"),
        (
            CONTROLLERS["Pursuit"] | {"use_cost_regulated_linear_velocity_scaling": False},
            "use_cost_regulated_linear_velocity_scaling is false",
        ),
        (CONTROLLERS["Graceful"], "reacts only to collision costs"),
        (CONTROLLERS["Vendor"], "unknown plugin (vendor::Controller)"),
        ({"plugin": DWB}, "critics is empty"),
    ],
)
def test_controller_without_a_weight_is_unchanged_and_reported(
    configure, form, controller, expected_message
):
    controller, _ = wrap_in_shim(form, controller)
    result = configure({"Path": controller})
    assert result.parameters["controller_server"]["ros__parameters"]["Path"] == controller
    assert result.costmap["margin.cost_scaling_factor"] == 2.5
    assert result.log.startswith("WARNING") and expected_message in result.log
    assert "avoids people" not in result.log


def test_any_two_controllers_stay_consistent_with_the_inflation_and_the_log(configure):
    for names in itertools.combinations(CONTROLLERS, 2):
        result = configure(names)
        weighted = [name for name in names if "critics" in CONTROLLERS[name]]
        has_dwb = any(CONTROLLERS[name]["plugin"] == DWB for name in names)
        expected_factor = 100 if has_dwb else 15 if weighted else 2.5
        parameters = result.costmap | result.server
        factors = {value for key, value in parameters.items() if key.endswith("scaling_factor")}
        assert factors == {expected_factor}, names
        assert [name for name in names if f" {name} avoids people" in result.log] == weighted


@parametrize_shims
@pytest.mark.parametrize(
    "controller, copy_name",
    [
        ({"plugin": PURE_PURSUIT}, "inflation_cost_scaling_factor"),
        (CONTROLLERS["MppiObstacles"], "ObstaclesCritic.cost_scaling_factor"),
    ],
)
def test_copy_of_the_factor_that_was_left_at_its_default_is_set(
    configure, form, controller, copy_name
):
    controller, prefix = wrap_in_shim(form, controller)
    result = configure({"Mppi": CONTROLLERS["Mppi"], "Path": controller})
    assert result.server[prefix + copy_name] == result.costmap["margin.cost_scaling_factor"] == 15
    assert prefix + copy_name in result.log


@pytest.mark.parametrize(
    "costmap, expected",
    [
        ({}, {"inflation_layer.cost_scaling_factor": 15}),
        ({"plugins": ["obstacle_layer"], "unused": {"plugin": INFLATION}}, {}),
        (
            COSTMAP | {"margin": {"plugin": INFLATION, "cost_scaling_factor": 20}},
            {"margin.cost_scaling_factor": 20},
        ),
        (
            {
                "plugins": ["a"],
                "filters": ["b"],
                "b.plugin": "nav2_costmap_2d::LegacyInflationLayer",
            },
            {"b.cost_scaling_factor": 15},
        ),
        (
            {"plugins": ["a"], "a.plugin": "nav2_costmap_2d::AsymmetricInflationLayer"},
            {"a.cost_scaling_factor_left": 15, "a.cost_scaling_factor_right": 15},
        ),
    ],
)
def test_only_loaded_inflation_layers_get_a_higher_factor(configure, costmap, expected):
    values = configure(["Mppi"], costmap=costmap).costmap
    factors = {key: value for key, value in values.items() if "cost_scaling_factor" in key}
    assert factors == expected
    assert all(isinstance(value, float) for value in factors.values())


def test_follow_path_without_a_plugin_is_dwb(configure):
    result = configure({"FollowPath": {"critics": ["BaseObstacle"]}})
    assert result.server["FollowPath.BaseObstacle.scale"] == 1
    assert result.costmap["margin.cost_scaling_factor"] == 100


def test_dotted_parameter_keeps_its_form_and_gets_no_second_value(configure):
    controller = configure(["Dwb"]).parameters["controller_server"]["ros__parameters"]["Dwb"]
    assert controller == CONTROLLERS["Dwb"] | {"BaseObstacle.scale": 1.0}


@pytest.mark.parametrize("avoidance", ["critic", "grid"])
def test_yaml_aliases_are_expanded(configure, avoidance):
    result = configure(dict.fromkeys(["Slow", "Fast"], CONTROLLERS["MppiObstacles"]), avoidance)
    assert result.server["Slow.critics"] == result.server["Fast.critics"]
    assert "&" not in yaml.safe_dump(result.parameters)


@pytest.mark.parametrize("namespace, prefix", [("", ""), ("fleet/r1", "/fleet/r1")])
def test_filter_is_appended_and_connected_to_the_grid(configure, namespace, prefix):
    result = configure(["Mppi"], costmap=COSTMAP | {"filters": ["speed"]}, namespace=namespace)
    info = result.parameters["people_filter_info_server"]["ros__parameters"]
    assert result.costmap["filters"] == ["speed", "people_filter"]
    assert result.costmap["people_filter.filter_info_topic"] == info["filter_info_topic"]
    assert info["filter_info_topic"] == f"{prefix}/people_filter_info"
    assert info["mask_topic"] == f"{prefix}/predictor/occupancy"


@pytest.mark.parametrize(
    "side, resolution, expected", [(3, 0.05, 6), (10, 0.05, 10), (20, 0.05, 12), (3, 0.02, 5)]
)
def test_costmap_is_enlarged_up_to_what_the_filter_redraws(configure, side, resolution, expected):
    sizes = {"width": side, "height": side, "resolution": resolution}
    result = configure(["Mppi"], costmap=COSTMAP | sizes)
    assert result.costmap["width"] == result.costmap["height"] == expected
    assert ("width is reduced" in result.log) == (expected < side)


@pytest.mark.parametrize("avoidance", ["critic", "grid"])
def test_every_progress_checker_allows_at_least_60_seconds(configure, avoidance):
    def get_allowances(*checkers, **server):
        values = configure(["Mppi"], avoidance, server=server).server
        return [values[f"{checker}.movement_time_allowance"] for checker in checkers]

    assert get_allowances("progress_checker") == [60]
    assert get_allowances("humble", progress_checker_plugin="humble") == [60]
    short, long = ({"movement_time_allowance": seconds} for seconds in (10.0, 300.0))
    assert get_allowances("a", "b", progress_checker_plugins=["a", "b"], a=short, b=long) == [
        60,
        300,
    ]


def test_params_file_may_start_with_a_tilde(configure, tmp_path, monkeypatch):
    expected = configure(["Dwb"]).parameters
    monkeypatch.setenv("HOME", str(tmp_path))
    configuration = configure_nav2(
        Path("~/robot.yaml"), CONFIG_DIRECTORY, avoidance="grid", is_critic_installed=False
    )
    assert configuration.parameters == expected


@pytest.mark.parametrize(
    "text, expected_message",
    [
        ("predictor: {}", "no local_costmap"),
        ("local_costmap: [", "expected"),
        ("{local_costmap: {}, controller_server: {ros__parameters: 3}}", "must be a mapping"),
        (
            "{local_costmap: {}, controller_server: {ros__parameters: {controller_plugins: Path}}}",
            "controller_plugins must be a list of names, not 'Path'",
        ),
        (
            "{local_costmap: {local_costmap: {ros__parameters: {width: x}}}, "
            "controller_server: {}}",
            "width must be a positive number, not 'x'",
        ),
    ],
)
def test_invalid_file_is_named_with_the_cause(tmp_path, text, expected_message):
    params_file = tmp_path / "robot.yaml"
    params_file.write_text(text)
    with pytest.raises(InputError, match=rf"(?s)robot\.yaml: .*{expected_message}"):
        configure_nav2(params_file, CONFIG_DIRECTORY, avoidance="auto", is_critic_installed=False)
