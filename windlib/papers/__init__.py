"""The three papers' models, written to be read beside their equations. They import nothing else of windlib.

Read `layers` first. Then take the papers in any order: `sagru` with `crisscross`, `rescae`, and `grgan`, whose
baselines are in `grgan_baselines`. `settings` validates the hyperparameters of them all.
"""
