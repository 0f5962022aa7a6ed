"""Sees every reset of the training environment, whoever asks for it."""

from collections.abc import Callable
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_pbvf.common.gym_vector import GymVectorEnv


class _WatchedReset:
    """Stands in for one object's ``reset`` method."""

    watch: ResetWatch
    #: Whether this is the reset that the VecEnv itself calls when an episode has ended.
    is_outermost: bool

    def __init__(self, reset: Callable[..., Any]) -> None:
        self.__wrapped__ = reset

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        watch = self.watch
        if not watch.stepping:
            watch.disturbed = True
        elif self.is_outermost and watch.auto_reset is not None:
            return watch.auto_reset(self.__wrapped__)
        return self.__wrapped__(*args, **kwargs)


def _targets(env: VecEnv) -> list[tuple[Any, bool]]:
    """What can be reset from this process: the VecEnv, and each environment both with and without its wrappers."""
    base = env.unwrapped
    if isinstance(base, GymVectorEnv):
        return [(base, False), (base.innermost, False)]
    envs = base.envs if isinstance(base, DummyVecEnv) else []
    return [(base, False), *((own.unwrapped, False) for own in envs), *((own, True) for own in envs)]


def _watch_on(target: Any) -> ResetWatch | None:
    return getattr(target.reset, "watch", None)


def _requests(env: VecEnv) -> list[Any]:
    """Where a VecEnv keeps its next reset's seeds and options. Each new request replaces the list."""
    return [getattr(env.unwrapped, name, ()) for name in ("_seeds", "_options")]


class ResetWatch:
    """
    Tells a collector that its episodes were cut, as by an evaluation on the training environment.

    A VecEnv keeps no record of its resets, so the ``reset`` methods are wrapped. An environment has only one watch.
    """

    def __init__(self, env: VecEnv) -> None:
        #: True while the collector is inside ``env.step``, where resets are the VecEnv's own.
        self.stepping = False
        self.disturbed, self.requests = False, _requests(env)
        #: Makes those resets, given the environment's ``reset`` method. Only a ``DummyVecEnv`` allows this.
        self.auto_reset: Callable[[Callable[..., Any]], Any] | None = None
        for target, is_outermost in _targets(env):
            if (previous := _watch_on(target)) is None:
                target.reset = _WatchedReset(target.reset)
            elif previous is not self:
                previous.disturbed = True
            target.reset.watch, target.reset.is_outermost = self, is_outermost

    def awaits_reset(self, env: VecEnv) -> bool:
        """Whether ``seed`` or ``set_options`` has been called since, which take effect only at the next reset."""
        return any(now is not before for now, before in zip(_requests(env), self.requests, strict=True))

    def covers(self, env: VecEnv) -> bool:
        """False also for a copy of an environment that, as MuJoCo's do, is copied without its state."""
        return all(_watch_on(target) is self for target, _ in _targets(env))


def needs_reset(env: VecEnv) -> bool:
    """Whether the environment is known not to be where the last collector left it."""
    base = env.unwrapped
    if any(watch.disturbed for target, _ in _targets(env) if (watch := _watch_on(target))):
        return True
    if _watch_on(base) or not isinstance(base, (DummyVecEnv, SubprocVecEnv)):
        return False
    # As Monitor and Gymnasium's OrderEnforcing know it.
    never_reset = {"needs_reset": True, "has_reset": False}
    return any(base.has_attr(name) and value in base.get_attr(name) for name, value in never_reset.items())
