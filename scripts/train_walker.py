"""Train the quadruped on flat ground for 90 seconds."""

import rlrobot

run = rlrobot.train("rlrobot/Quadruped-v0", agent="sac", seconds=90, seed=0, out="runs/dog")
print(f"{run.record['steps']:,} steps, saved in {run.path}")
