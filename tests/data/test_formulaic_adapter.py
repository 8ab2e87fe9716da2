"""What the adapter assumes of formulaic, whose documentation does not promise it."""

import ast

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cvxstat.data.formulas import formulaic_adapter as adapter


def test_tokens_have_their_kinds_and_one_symbol_each():
    tokens = adapter.tokens_of("`a b` ~-1 + log( x,`c d` )**2 %in% (.||g[t])")
    assert [text for text, _ in tokens] == [
        *("a b", "~", "-", "1", "+", "log(x, `c d`)", "**", "2", "%in%", "(", ".", "||", "g[t]", ")"),
    ]
    assert "".join(kind[0] for _, kind in tokens) == "nssvscsvsssscs"


def test_a_fault_is_a_plain_syntax_error():
    with pytest.raises(SyntaxError, match=r"^[^\x1b]*$"):
        adapter.tokens_of("y ~ log(x")


def test_a_transform_keeps_its_state_under_its_call():
    code, states = "1 + scale(x, center=True)", {}
    adapter.evaluate(code, adapter.TRANSFORMS | {"x": np.array([1.0, 3, 5])}, states)
    assert states == {adapter.state_key(ast.parse(code, mode="eval").body.right): {"center": 3, "scale": 2, "ddof": 1}}
    assert adapter.evaluate(code, adapter.TRANSFORMS | {"x": np.array([7.0])}, states) == 3
    assert adapter.is_stateful(adapter.TRANSFORMS["scale"])
    assert not adapter.is_stateful(adapter.TRANSFORMS["log"])


def test_the_states_that_shapes_read_and_that_dask_fills():
    x, state = np.arange(5.0), {}
    adapter.TRANSFORMS["cr"](x, knots=[1], _state=state)
    assert state["knots"] == [0, 1, 4]
    state = {"alpha": {0: 1.0}, "norms2": {0: 1.0, 1: 4.0}}
    assert_allclose(adapter.unwrapped(adapter.TRANSFORMS["poly"](x, 1, _state=state))[0]["1"], (x - 1) / 2)


def test_a_basis_says_which_column_an_intercept_replaces():
    columns = {0: np.zeros(2), 1: np.ones(2)}
    assert adapter.unwrapped(adapter.basis(columns, spans_intercept=True)) == (columns, 0)
    assert adapter.unwrapped(adapter.basis(columns, spans_intercept=False)) == (columns, None)


def test_a_factor_is_reduced_where_its_constant_is_spanned():
    factor, number = 0, 1
    layout = adapter.full_rank_layout(((factor,), (factor, number)), (True, False), True)
    assert layout == [[[(factor, True)]], [[(factor, False), (number, False)]]]
