"""Inverse reasoning and inverse inverse planning on a small grid (Wang, Zhang et al., 2024). See docs/social.md.

A grid is a list of rows. In a row, `W` is a wall, `*` a free cell, `A` the walker and any other letter a goal. A cell
is (x, y), counted from the top left.

    grid.py         walls and distances
    walks.py        inverse reasoning: what a walk shows of the walker's preferences
    signalling.py   inverse inverse planning: four routes to a goal, of which one shows early where it leads
    bayes.py        the recursive Bayesian model of the choice among those routes, and its fit
    generate.py     draws the built-in problems, which problem_file.py reads
    reasoning.py    the probe `inverse_reasoning`
    planning.py     the probe `inverse_planning`
"""

from metrics.probes.inverse.bayes import Fit, fit, predict
from metrics.probes.inverse.signalling import routes
from metrics.probes.inverse.walks import preference_type

__all__ = ["Fit", "fit", "predict", "preference_type", "routes"]
