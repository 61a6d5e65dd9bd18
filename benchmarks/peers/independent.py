"""Peers for the best k of K independent arms, each making many runs at once.

Each returns the samples and the chosen arms of every run, or None once the mean samples pass `patience`.
An arm's count grows by `GROWTH` at a time, which costs about half that share of the samples.
"""

from dataclasses import dataclass

import numpy as np

GROWTH = 0.03
# LUCB++'s share of δ for the upper bounds. With 100 arms it saves up to a tenth over the paper's half.
UPPER_SHARE = 0.8


@dataclass(frozen=True)
class Gaussian:
    """Arms with a known variance of 1."""

    means: np.ndarray
    largest_stake = np.inf

    @property
    def variances(self):
        return np.ones(len(self.means))

    def draw(self, rng, arms, counts, centres, stakes):
        """The sum of each arm's next values, the sum of their squares, and a log bet for each signed stake θ.

        A bet on n values has an expectation of at most exp(θnμ).
        """
        sums = rng.normal(counts * self.means[arms], np.sqrt(counts))
        return sums, np.nan, sums[:, None] * stakes - counts[:, None] * stakes**2 / 2


@dataclass(frozen=True)
class Discrete:
    """Arms on a few points, of which the peers know only that they lie from 0 to 1."""

    points: np.ndarray
    chances: np.ndarray  # arm by point
    largest_stake = 0.95

    @property
    def means(self):
        return self.chances @ self.points

    @property
    def variances(self):
        return self.chances @ self.points**2 - self.means**2

    def draw(self, rng, arms, counts, centres, stakes):
        """The bet is exp(θm)·(1 + θ(x − m)) around an earlier centre m, so it adapts to the variance."""
        hits = rng.multinomial(counts, self.chances[arms])
        factors = np.log1p((self.points - centres[:, None])[:, :, None] * stakes)
        bets = np.einsum("ap,aps->as", hits, factors) + (counts * centres)[:, None] * stakes
        return hits @ self.points, hits @ self.points**2, bets


class Mixture:
    """Robbins's one-sided normal mixture of stakes, on a grid with `depth` stakes below its scale."""

    def __init__(self, scale, largest, depth=4):
        grid = 2 ** (0.75 * np.arange(-depth, 4))
        weights = grid * np.exp(-(grid**2) / 2)
        self.stakes = np.minimum(scale * grid, largest)
        self.weights = weights / weights.sum()

    def rejects(self, bets, level):
        """Whether the mixed wealth has reached 1 / level."""
        return np.exp(np.minimum(bets, 500)) @ self.weights >= 1 / level

    def lower_bound(self, bets, counts, level):
        """A μ at which the mixture of exp(bet − θnμ) is still at least 1 / level.

        From the best single stake's bound, Newton's steps never overshoot: the log wealth is convex in μ.
        """
        slopes, logs = counts[..., None] * self.stakes, bets + np.log(self.weights * level)
        bound = (logs / slopes).max(-1)
        for _ in range(2):
            parts = np.exp(logs - slopes * bound[..., None])
            wealth = parts.sum(-1)
            bound = bound + np.log(wealth) * wealth / (parts * slopes).sum(-1)
        return bound


class _Runs:
    """The runs still going: each of `cells` is an array with a row for each run and a column for each arm."""

    def __init__(self, law, k, runs, seed, stakes):
        shape = (runs, len(law.means))
        self.law, self.rng, self.stakes = law, np.random.default_rng(seed), stakes
        self.going, self.samples, self.chosen = np.arange(runs), np.zeros(runs), np.zeros((runs, k), int)
        self.cells = {name: np.zeros(shape) for name in ("sum", "squares")} | {
            "arm": np.tile(np.arange(shape[1]), (runs, 1)),
            "count": np.zeros(shape, int),
            "bets": np.zeros((*shape, len(stakes))),
        }

    def __getitem__(self, name):
        return self.cells[name]

    def next_batch(self):
        return 1 + (GROWTH * self["count"]).astype(int)

    def pull(self, where, batch=None):
        at = np.nonzero(where)
        counts = (self.next_batch() if batch is None else batch)[at]
        centres = (self["sum"][at] + 0.5) / (self["count"][at] + 1)
        drawn = self.law.draw(self.rng, self["arm"][at], counts, centres, self.stakes)
        for name, more in zip(("count", "sum", "squares", "bets"), (counts, *drawn), strict=True):
            self[name][at] += more
        self.samples[self.going] += np.bincount(at[0], counts, len(self.going))

    def select(self, index):
        self.cells = {name: array[index] for name, array in self.cells.items()}

    def finish(self, done, leaders):
        """End the runs that are `done`, with the columns `leaders`. Returns whether any run is left."""
        if done.any():
            self.chosen[self.going[done]] = _take(self["arm"], leaders)[done]
            self.going = self.going[~done]
            self.select(~done)
        return len(self.going) > 0


def _take(array, columns):
    return array[np.arange(len(array))[:, None], columns]


def _mask(shape, columns, values=True):
    mask = np.zeros(shape, bool)
    mask[np.arange(shape[0])[:, None], columns] = values
    return mask


def lucb(law, k, tolerance, delta, scale, runs, seed, patience=np.inf, depth=4):
    """LUCB++ (Simchowitz, Jamieson and Recht 2017), with mixture bounds.

    Only the k best arms need true upper bounds, and only the rest true lower bounds. The weakest
    leaders and the strongest rivals get equal numbers of samples. It stops when swaps cannot gain enough.
    """
    arms, mixture = len(law.means), Mixture(scale, law.largest_stake, depth)
    swaps = min(k, arms - k)
    state = _Runs(law, k, runs, seed, np.r_[mixture.stakes, -mixture.stakes])
    state.cells |= {"low": np.zeros((runs, arms)), "high": np.zeros((runs, arms)), "owed": np.zeros(runs)}
    pulled, batch = np.ones((runs, arms), bool), None
    while state.samples.mean() < patience:
        state.pull(pulled, batch)
        (up, down), counts = np.split(state["bets"][pulled], 2, axis=-1), state["count"][pulled]
        state["low"][pulled] = mixture.lower_bound(up, counts, (1 - UPPER_SHARE) * delta / (arms - k))
        state["high"][pulled] = -mixture.lower_bound(down, counts, UPPER_SHARE * delta / k)

        leaders = np.argpartition(-state["sum"] / state["count"], k - 1, axis=1)[:, :k]
        leads = _mask(pulled.shape, leaders)
        weakest = _take(leaders, _take(state["low"], leaders).argsort(axis=1))
        strongest = np.where(leads, np.inf, -state["high"]).argsort(axis=1)[:, : arms - k]
        low, high = _take(state["low"], weakest), _take(state["high"], strongest)
        done = np.maximum(high[:, :swaps] - low[:, :swaps], 0).sum(axis=1) <= tolerance

        # A step takes a few arms from the front of one queue, and only those that stand in the way.
        batch, pulled = state.next_batch(), np.zeros_like(leads)
        leaders_turn = state["owed"][:, None] > 0
        for queue, overlap, turn in (
            (weakest, high[:, :1] - low, leaders_turn),
            (strongest, high - low[:, :1], ~leaders_turn),
        ):
            front = queue[:, : 1 + queue.shape[1] // 12]
            fits = _take(batch, front).cumsum(axis=1) <= GROWTH * state.samples[state.going, None]
            wanted = fits & (overlap[:, : front.shape[1]] > tolerance / swaps)
            wanted[:, 0] = True
            pulled |= _mask(leads.shape, front, wanted & turn)
        # A new leader that is owed many samples gets them in a few steps.
        batch = np.maximum(batch, leads * np.minimum(state["owed"][:, None] // k, state["count"]).astype(int))
        state["owed"][:] += (batch * pulled * np.where(leads, -1, 1)).sum(axis=1)
        pulled, batch = pulled[~done], batch[~done]
        if not state.finish(done, leaders):
            return state.samples, state.chosen
    return None


def race(law, k, tolerance, delta, scale, runs, seed, patience=np.inf, depth=4):
    """Successive accepts and rejects, on a mixture martingale for each pair of arms.

    Only a worse arm's wealth against one of the k best can mislead, so each pair has the level δ / k(K − k).
    The arms are independent, so that wealth is the product of a bet on one and a bet against the other.
    On `Discrete` arms this is the variance-adaptive betting race.
    """
    arms, mixture = len(law.means), Mixture(scale, law.largest_stake, depth)
    level, size, settled = delta / (k * (arms - k)), len(mixture.stakes), 1e12
    state = _Runs(law, k, runs, seed, np.r_[mixture.stakes, -mixture.stakes])
    state.cells["fate"] = np.zeros((runs, arms))  # 1 if accepted, −1 if rejected
    while state.samples.mean() < patience:
        state.pull(state["fate"] == 0)
        order = np.argsort(-state["sum"] / state["count"] - settled * state["fate"], axis=1)
        state.select((np.arange(len(order))[:, None], order[:, : (state["fate"] >= 0).sum(axis=1).max()]))
        is_open = state["fate"] == 0
        bets = np.where(is_open[..., None], state["bets"], settled)
        up, down = bets[:, k - 1 :: -1, :size], bets[:, k:, size:]  # both from the boundary outward
        # The least bets from each rank outward bound those of every pair of arms that far out.
        least_up, least_down = (np.minimum.accumulate(side[:, ::-1], axis=1)[:, ::-1] for side in (up, down))
        accepted = mixture.rejects(up + least_down[:, :1], level)[:, ::-1]
        rejected = mixture.rejects(least_up[:, :1] + down, level)
        state["fate"][:] += is_open * np.hstack([1.0 * accepted, -1.0 * rejected])

        swaps = min(k, down.shape[1])
        counts = state["count"].max(axis=1, keepdims=True)
        lead = mixture.lower_bound(
            np.minimum(least_up[:, :swaps] + least_down[:, :swaps], 1e6), counts, level
        )
        done = (np.maximum(-lead, 0).sum(axis=1) <= tolerance) | rejected.all(axis=1) | accepted.all(axis=1)
        if not state.finish(done, np.arange(k)[None]):
            return state.samples, state.chosen
    return None


def top_two(law, k, tolerance, delta, scale, runs, seed, patience=np.inf):
    """A top-two rule with the usual threshold log((1 + log t) / δ), which has no proof.

    It measures the pairs of a leader and a rival with the least likelihood ratio, or within `scale` of it, on
    the side that is behind in the optimal balance Σn²/σ². Unknown variances are plugged in.
    """
    arms = len(law.means)
    state, pulled = _Runs(law, k, runs, seed, np.zeros(0)), np.ones((runs, arms), bool)
    while state.samples.mean() < patience:
        state.pull(pulled)
        counts, means = state["count"], state["sum"] / state["count"]
        variances = np.nan_to_num((state["squares"] - counts * means**2 + 0.25) / counts, nan=1.0)
        leaders = np.argpartition(-means, k - 1, axis=1)[:, :k]
        leads, errors = _mask(pulled.shape, leaders), variances / counts
        gaps = _take(means, leaders)[..., None] - means[:, None] + tolerance / min(k, arms - k)
        ratios = gaps**2 / (2 * (_take(errors, leaders)[..., None] + errors[:, None]))
        ratios = np.where(leads[:, None], np.inf, ratios)
        done = ratios.min(axis=(1, 2)) >= np.log((1 + np.log(state.samples[state.going])) / delta)

        # Without the penalty on counts, two tied arms can keep a better one from ever being measured.
        ratios += np.log(np.minimum(_take(counts, leaders)[..., None], counts[:, None]))
        close = ratios <= ratios.min(axis=(1, 2), keepdims=True) + scale
        ahead, behind = _mask(leads.shape, leaders, close.any(axis=2)), close.any(axis=1)
        balance = counts**2 / variances
        leaders_turn = (balance * ahead).sum(axis=1) < (balance * behind).sum(axis=1)
        pulled = np.where(leaders_turn[:, None], ahead, behind)[~done]
        if not state.finish(done, leaders):
            return state.samples, state.chosen
    return None
