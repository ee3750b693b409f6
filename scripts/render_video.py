"""Record the policy from train_walker.py: one clip on stairs, and a grid of four terrains."""

import rlrobot

print(rlrobot.render("runs/dog", terrain="stairs_down:0.05", out="runs/dog/stairs.mp4"))

terrains = ["flat", "slope_up:10", "slope_down:16", "rough:0.08"]
print(rlrobot.render("runs/dog", terrain=terrains, seconds=6, out="runs/dog/terrains.gif"))
