"""The best policy of each task, and its expected return in closed form."""

import functools
import itertools

import numpy as np
from scipy import integrate, linalg, optimize

from sb3_pbvf.envs import Alarm, Docking, Newsvendor, Oven, Overdrive, Sorter


def linear_return(A, B, Q, R, gains, covariance, noise, horizon):
    """Of a = −gains x, from the state's covariance at each step."""
    closed, total = A - B @ gains, 0.0
    for _ in range(horizon):
        total -= np.trace((Q + gains.T @ R @ gains) @ covariance)
        covariance = closed @ covariance @ closed.T + noise
    return total


def feedback_return(env, gains):
    start, noise = np.diag(env.start_std**2), np.diag(env.noise_std**2)
    return linear_return(env.A, env.B, env.Q, env.R, gains, start, noise, env.HORIZON)


def riccati_gains(env):
    cost = linalg.solve_discrete_are(env.A, env.B, env.Q, env.R)
    return np.linalg.solve(env.R + env.B.T @ cost @ env.B, env.B.T @ cost @ env.A)


def linear_quadratic(env):
    gains = riccati_gains(env)
    return lambda obs: -gains @ (obs - env.set_point), feedback_return(env, gains)


def oven_return(gains):
    """The state is the error, the surplus, the integral and the leak, which no gain may read."""
    error, push = np.array([0.96, 0.004 / 3, 0, 0.002]), 0.002 / 3
    A = np.array([error, [0, 2 / 3, 0, 0], 10 * error + [0, 0, 1, 0], [0, 0, 0, 1]])
    B, kick = np.array([[push], [1 / 3], [10 * push], [0]]), 0.04 * np.array([1, 0, 10, 0])
    gains, covariance, total = np.array([[*gains, 0]]), np.diag([0.25, 0, 0, 900.0]), 0.0
    for _ in range(Oven.HORIZON):
        total -= 1e-5 * (gains @ covariance @ gains.T).item()
        covariance = (A - B @ gains) @ covariance @ (A - B @ gains).T + np.outer(kick, kick)
        total -= covariance[0, 0]
    return total


def oven(env):
    best = optimize.minimize(lambda gains: -oven_return(gains), [200, 0.3, 0.5], method="Nelder-Mead")
    return lambda obs: [-best.x @ (obs - [Oven.KELVIN, 0, 0])], -best.fun


def gamble(env):
    expected = env.CHANCE * env.rare + (1 - env.CHANCE) * env.usual
    return lambda obs: obs if expected > 0 else 1 - obs, max(expected, 0)


def overdrive(env):
    """The expected reward is speed − (speed × load)⁴ / 4, which is greatest at speed = load^(−4/3)."""
    per_round = integrate.quad(lambda load: 0.75 * load ** (-4 / 3), 0.5, 1.5)[0]
    return lambda obs: obs ** (-4 / 3), Overdrive.ROUNDS * per_round


def newsvendor(env):
    """The order at which demand exceeds it with a chance of cost / price."""
    share = np.log(Newsvendor.PRICE)
    return lambda obs: share * obs, Newsvendor.ROUNDS * 100 * (Newsvendor.PRICE - 1 - share)


def pit(env):
    return lambda cell: 2 if cell % 4 < 3 else 1, env.PRIZE - 6


def docking(env):
    distances = np.array([0.4, 0.3, 0.2, 0.1])
    return lambda obs: obs["goal"] - obs["position"], -np.log10(1 + distances / Docking.PRECISION).sum()


def alarm(env):
    return lambda obs: Alarm.STOP if obs[1] else int(obs[0] > 0), Alarm.ROUNDS


def sorter(env):
    return lambda obs: [obs["region"], obs["labels"][0] or obs["kilograms"][0] > Sorter.HEAVY], 2 * Sorter.ROUNDS


def frozen_lake(env):
    """By dynamic programming over the 100 steps that an episode may last. A tiny discount breaks ties."""
    values = np.zeros(len(env.P))
    for _ in range(100):
        q = [[sum(p * (r + values[to] * (not end)) for p, to, r, end in env.P[s][a]) for a in range(4)] for s in env.P]
        values = (1 - 1e-9) * np.max(q, 1)
    return lambda cell: int(np.argmax(q[cell])), values[0]


def blackjack(env):
    """A hand is its sum with aces as 1, and whether it holds one. A natural wins unless the dealer has one too."""
    cards = [min(card, 10) for card in range(1, 14)]

    def score(total, ace):
        return total + 10 * (ace and total <= 11)

    @functools.cache
    def stick(own, total, ace):
        if score(total, ace) < 17:
            return np.mean([stick(own, total + card, ace or card == 1) for card in cards])
        return 1 if total > 21 else np.sign(own - score(total, ace))

    @functools.cache
    def values(total, ace, shown):
        if total > 21:
            return -1, -1
        hit = np.mean([max(values(total + card, ace or card == 1, shown)) for card in cards])
        return stick(score(total, ace), shown, shown == 1), hit

    def deal(first, second, shown):
        if {first, second} == {1, 10}:
            return np.mean([{shown, card} != {1, 10} for card in cards])
        return max(values(first + second, 1 in (first, second), shown))

    def act(obs):
        total, shown, usable = np.flatnonzero(obs) - [0, 32, 43]
        return int(np.argmax(values(total - 10 * usable, bool(usable), shown)))

    return act, np.mean([deal(*hands) for hands in itertools.product(cards, repeat=3)])


def higher_lower(env):
    """Without memory. Of the 51 other cards, 4 |12 − 2 rank| more are on the side guessed; each guess pays 1/52."""
    return lambda rank: int(rank > 6), 4 * np.abs(12 - 2 * np.arange(13)).mean() / 52


SOLUTIONS = dict.fromkeys(["Plant-3", "Plant-100", "Plant-1000", "Cruise", "Stage"], linear_quadratic)
SOLUTIONS |= {"Oven": oven, "Gamble-rare-loss": gamble, "Gamble-rare-win": gamble, "Overdrive": overdrive}
SOLUTIONS |= {"Newsvendor": newsvendor, "Pit": pit, "Docking": docking, "Alarm": alarm, "Sorter": sorter}
SOLUTIONS |= {"FrozenLake-firm": frozen_lake, "FrozenLake-v1": frozen_lake, "Blackjack": blackjack}
SOLUTIONS |= {"HigherLower": higher_lower}
