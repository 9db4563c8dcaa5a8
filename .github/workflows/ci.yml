name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  CPU_TORCH: https://download.pytorch.org/whl/cpu

jobs:
  ros:
    name: ${{ matrix.distro }}
    runs-on: ubuntu-24.04
    container: ros:${{ matrix.distro }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy, lyrical]
    steps:
      - uses: actions/checkout@v7
      - name: Install the dependencies
        run: |
          git config --global --add safe.directory '*'
          apt-get update
          apt-get install -y python3-venv "ros-$ROS_DISTRO-"{autoware-perception,hri,vision,zed}-msgs
          apt-get install -y "ros-$ROS_DISTRO-nav2-"{controller,lifecycle-manager}
          rosdep update --rosdistro "$ROS_DISTRO"
          rosdep install --from-paths . nav2_critic --ignore-src -y
          # scripts/env keeps a torch that is installed, and PyPI's build brings gigabytes of CUDA.
          python3 -m venv --system-site-packages ".venv-$ROS_DISTRO"
          ".venv-$ROS_DISTRO/bin/pip" install --upgrade pip
          ".venv-$ROS_DISTRO/bin/pip" install torch --extra-index-url "$CPU_TORCH"
      - name: Build the Nav2 critic
        run: |
          # shellcheck source=/dev/null
          source "/opt/ros/$ROS_DISTRO/setup.bash"
          scripts/env colcon --log-base "$RUNNER_TEMP/log" build --base-paths nav2_critic \
            --build-base "$RUNNER_TEMP/build" --install-base "$RUNNER_TEMP/critic"
      - name: Run every check
        run: |
          # shellcheck source=/dev/null
          source "/opt/ros/$ROS_DISTRO/setup.bash"
          # shellcheck source=/dev/null
          source "$RUNNER_TEMP/critic/local_setup.bash"
          .ci/run | tee checks.log
          scripts/env .ci/install git colcon symlink
      - name: Fail on a skipped test
        # A runner has no GPU, real recordings or pandas, and ROS has no release of these two packages.
        run: |
          ! grep ^SKIPPED checks.log | grep -vE 'CUDA|HTP_DATA|pandas|needs (people|yolo)_msgs'

  oldest:
    name: Humble's Python packages, torch 2.1, no ROS
    runs-on: ubuntu-22.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.10"
      - run: pip install -r .ci/requirements-oldest.txt 'torch==2.1.*' --extra-index-url "$CPU_TORCH"
      - run: pip install -r .ci/requirements-oldest.txt .
      - run: python -m pytest
