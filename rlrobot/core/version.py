"""The version of rlrobot."""

VERSION = "0.1.0"
