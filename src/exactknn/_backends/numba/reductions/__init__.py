"""Reductions, which turn the candidates of one batch of queries into its results.

Reduction                   base.py
  SelectionReduction        selection.py    keeps candidates, to return them in rank order
    TopKReduction           top_k.py
    ThresholdReduction      threshold.py
  RankReduction             rank.py
  ComponentsReduction       components.py
"""
