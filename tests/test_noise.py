import numpy as np
import pandas as pd
import pytest

import cpe_opt as cpe


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: cpe.Bounded(1, 0), "low below high"),
        (lambda: cpe.Bounded(0, np.inf), "finite"),
        (lambda: cpe.Bounded(None, 1), "finite"),
        (lambda: cpe.Bounded("x", 1), "must be a number"),
        (lambda: cpe.Bounded([0, 2], 1).for_arms("ab"), "arm 'b'"),
        (lambda: cpe.Bounded({"a": 0}, 1).for_arms("ab"), "no number for arm 'b'"),
        (lambda: cpe.SubGaussian(pd.Series([1, 2], index=["a", "a"])), "more than one entry for 'a'"),
        (lambda: cpe.SubGaussian(-1), "0 or more"),
        (lambda: cpe.SubGaussian(1e-155).for_arms("ab"), "larger units"),
        (lambda: cpe.SubGaussian([1, 2, 3]).for_arms("ab"), "each of the 2 arms"),
        (lambda: cpe.SubGaussian(1, means_within=3), "pair"),
    ],
)
def test_a_bad_noise_model_is_refused_with_its_cause(build, cause):
    with pytest.raises(cpe.Error, match=cause):
        build()


def test_numbers_per_arm_follow_the_arms_and_the_goal():
    noise = cpe.Bounded({"b": 1, "a": 0}, [2, 5]).for_arms("ab").negated()
    assert (noise.values.low.tolist(), noise.values.high.tolist()) == ([-2, -5], [0, -1])
    assert noise.sigma.tolist() == [1, 2]
