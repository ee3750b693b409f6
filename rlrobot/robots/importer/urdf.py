"""Preprocesses a URDF so that MuJoCo can load it."""

import re
import xml.etree.ElementTree as ET
from pathlib import Path

import mujoco
import numpy as np

from rlrobot.robots.importer import inertia
from rlrobot.robots.importer.import_log import ImportLog

INERTIA_NAMES = np.array([[f"i{min(a, b)}{max(a, b)}" for a in "xyz"] for b in "xyz"])


def read_urdf(root: ET.Element, import_log: ImportLog) -> tuple[mujoco.MjSpec, dict[str, str]]:
    """Return the spec of the URDF element `root`, and the original reference of each mesh alias."""
    extension = root.find("mujoco/compiler")
    mesh_directory = "" if extension is None else extension.get("meshdir", "")
    for element in root.findall("mujoco"):
        root.remove(element)
    compiler_options = {"strippath": "false", "discardvisual": "false", "fusestatic": "false"}
    ET.SubElement(ET.SubElement(root, "mujoco"), "compiler", compiler_options)
    references = _alias_meshes(root)
    for link in root.iter("link"):
        _repair_inertia(link, import_log)
    spec = mujoco.MjSpec.from_string(ET.tostring(root, "unicode"))
    spec.meshdir = mesh_directory
    return spec, references


def _alias_meshes(root: ET.Element) -> dict[str, str]:
    """Give each mesh a unique file name, since MuJoCo merges files that have the same stem."""
    aliases: dict[str, str] = {}
    for mesh in root.iter("mesh"):
        reference = mesh.get("filename", "")
        stem = re.sub(r"\W", "_", Path(reference).stem)
        mesh.set("filename", aliases.setdefault(reference, f"{stem}_{len(aliases)}.stl"))
    return {alias: reference for reference, alias in aliases.items()}


def _repair_inertia(link: ET.Element, import_log: ImportLog) -> None:
    if (element := link.find("inertial/inertia")) is None:
        return
    matrix = np.array([[float(element.get(name, 0)) for name in row] for row in INERTIA_NAMES])
    mass_kg = sum(float(mass.get("value", 0)) for mass in link.findall("inertial/mass"))
    moments, axes = np.linalg.eigh(matrix)
    repaired = inertia.repair_moments(moments, mass_kg, link.get("name", ""), import_log)
    if repaired is not moments:
        for name, value in zip(INERTIA_NAMES.flat, (axes * repaired @ axes.T).flat, strict=True):
            element.set(str(name), repr(float(value)))
