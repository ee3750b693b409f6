"""A robot's configuration, actuators and state, and the importer."""

# The locomotion task for a user's robot, whose TOML file is the task's setting `robot`.
ROBOT_ENV_ID = "rlrobot-file/Robot-v0"
