import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from evoke import ranking_loss

scores = st.lists(st.floats(-20, 0), min_size=1, max_size=4)


@given(scores, scores, st.floats(0.1, 4), st.floats(0, 2))
def test_equals_the_papers_formula(positives, competitors, tau, lam):
    good, bad = (sum(math.exp(score / tau) for score in side) for side in (positives, competitors))
    pairs = [math.log1p(math.exp((n - p) / tau)) for p in positives for n in competitors]
    expected = -math.log(good / (good + bad)) + lam * sum(pairs) / len(pairs)
    assert ranking_loss(positives, competitors, tau, lam).item() == pytest.approx(expected, rel=1e-4, abs=1e-4)


def test_extreme_scores_give_a_finite_loss_and_the_right_gradient():
    positive, competitor = torch.tensor([-1e4], requires_grad=True), torch.tensor([0.0], requires_grad=True)
    ranking_loss(positive, competitor, tau=0.125).backward()
    assert (positive.grad.item(), competitor.grad.item()) == (-10, 10)


@pytest.mark.parametrize(
    "arguments",
    [([], [0]), ([0], []), ([math.nan], [0]), ([0], [-math.inf]), ([[0]], [[0]]), ([0], [0], 0), ([0], [0], 1, -1)],
)
def test_meaningless_input_is_refused(arguments):
    with pytest.raises(ValueError, match="must"):
        ranking_loss(*arguments)
