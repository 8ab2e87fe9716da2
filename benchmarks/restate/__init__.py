"""Statements of one model that must give one answer. Only cvxstat's public names are used.

`pairs` restates the sweep's models of real data, and `formulas` sets random formulas against patsy's columns.
"""
