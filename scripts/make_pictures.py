"""Renders the images in docs/images. The report's screenshot needs Chromium and the dev extra.

python scripts/make_pictures.py
"""

import shutil
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

import rlrobot

IMAGE_DIRECTORY = Path(__file__).parent.parent / "docs" / "images"
SIZE = 400, 300
SUPERSAMPLING = 3
# A constant action and its number of steps, for tasks whose initial state is uninformative.
INITIAL_ACTIONS = {"CartStop": (0.5, 28), "CartSwingUp": (0.6, 9)}
TERRAINS = ["slope_up:20", "stairs_down:0.12", "rough:0.12", "blocks:0.5"]
REPORT_TERRAINS = ["flat", "slope_up", "stairs_up", "step_up", "hurdles", "gap"]
RUN = "pretrained:quadruped-flat"
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

rlrobot.render(RUN, TERRAINS, seconds=3.2, size=(512, 320), out=IMAGE_DIRECTORY / "terrains.gif")
with tempfile.TemporaryDirectory() as temp_directory, sync_playwright() as playwright:
    report = rlrobot.report(RUN, REPORT_TERRAINS, out=f"{temp_directory}/report.html")
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS
    )
    page = browser.new_page(viewport={"width": 1150, "height": 1500})
    page.goto(report.as_uri())
    page.wait_for_timeout(3000)  # until the robots are on their terrain
    page.screenshot(path=IMAGE_DIRECTORY / "report.jpg", quality=80)
for env_id in rlrobot.list()["environments"]:
    name = env_id.removeprefix("rlrobot/").removesuffix("-v0")
    width, height = (SUPERSAMPLING * side for side in SIZE)
    with gym.make(env_id, render_mode="rgb_array", width=width, height=height) as env:
        env.reset(seed=0)
        action, steps = INITIAL_ACTIONS.get(name, (0, 3))
        for _ in range(steps):
            env.step(np.full(env.action_space.shape, action))
        Image.fromarray(env.render()).resize(SIZE).save(IMAGE_DIRECTORY / f"{name}.jpg", quality=83)
