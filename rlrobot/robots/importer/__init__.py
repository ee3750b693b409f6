"""Converts an MJCF or URDF file to a robot description for the locomotion task."""
