"""Evaluate the policy from train_walker.py on flat ground and on every unseen terrain."""

import rlrobot

results = rlrobot.evaluate("runs/dog", terrain=["flat", "unseen"])
print(results)
print("Passed:", [(result.terrain, result.level) for result in results if result.passed])
