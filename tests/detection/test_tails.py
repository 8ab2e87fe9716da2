import numpy as np
import pytest
from scipy import stats

import cvxstat as cs


@pytest.mark.parametrize(("mean", "end", "edge"), [(4, "last", 3), (-4, "first", -3), (9, "last", 3)])
def test_edges_that_stop_too_soon_are_named_with_a_remedy_that_works(mean, end, edge):
    laws = [stats.norm(), stats.norm(mean)]
    with pytest.raises(cs.InputError, match=f"{end} edge, {edge}, stops too soon") as refusal:
        cs.neyman_pearson(cs.discretize(laws, np.linspace(-3, 3, 61)), alpha=1e-6)
    needed = abs(float(str(refusal.value).split("beyond ")[1].split(". ")[0]))
    assert stats.norm.isf(1e-6) < needed < 5.5
    test = cs.neyman_pearson(cs.discretize(laws, np.linspace(-needed, needed, 1001)), alpha=1e-6).solve()
    assert test.error_rates[1] == pytest.approx(stats.norm.cdf(stats.norm.isf(1e-6) - abs(mean)), rel=1e-3)


def test_a_wider_spread_needs_both_tails():
    P = cs.discretize([stats.norm(), stats.norm(0, 3)], np.linspace(-3, 8, 111))
    with pytest.raises(cs.InputError, match="first edge"):
        cs.neyman_pearson(P, alpha=1e-6)


def test_swapped_columns_keep_their_tails():
    P = cs.discretize({"a": stats.norm(-4), "b": stats.norm()}, np.linspace(-3, 3, 61))
    with pytest.raises(cs.InputError, match="first edge"):
        cs.neyman_pearson(P[["b", "a"]], alpha=1e-6)


@pytest.mark.parametrize(
    ("laws", "edges", "censored", "power"),
    [
        ([stats.laplace(), stats.laplace(2)], np.arange(-3, 4), False, np.exp(2) * 1e-6),
        ([stats.binom(10, 0.5), stats.binom(10, 0.9)], np.arange(10), False, 1.8**10 * 1e-6),
        ([stats.norm(), stats.norm(4)], [0, 3], True, stats.norm.sf(-1) / stats.norm.sf(3) * 1e-6),
    ],
)
def test_a_tail_with_nothing_more_to_tell_is_accepted(laws, edges, censored, power):
    test = cs.neyman_pearson(cs.discretize(laws, edges, censored=censored), alpha=1e-6).solve()
    assert test.detection_matrix[1, 1] == pytest.approx(power)


@pytest.mark.parametrize(
    ("law", "shift"),
    [
        (stats.logser(0.6), 0),
        (stats.hypergeom(20, 7, 12), 0),
        (stats.yulesimon(2.0), 0),
        (stats.logser(0.6, 0.25), 0.25),
        (stats.hypergeom(M=20, n=7, N=12, loc=-0.25), -0.25),
        (stats.rv_discrete(values=([1.25, 2.25, 3.25], [0.2, 0.3, 0.5])), 0.25),
        *([(stats.Binomial(n=10, p=0.3), 0)] if hasattr(stats, "Binomial") else []),
    ],
)
@pytest.mark.parametrize("on_atoms", [False, True])
def test_a_bin_of_a_discrete_law_holds_its_atoms(law, shift, on_atoms):
    edges = np.arange(4) + (shift if on_atoms else 0.5)
    P = cs.discretize([law, law], edges).to_numpy()
    assert P[1:4, 0] == pytest.approx(law.pmf(np.arange(1, 4) + shift))
    assert P[:, 0].sum() == pytest.approx(1)
