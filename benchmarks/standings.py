"""Who is compared with whom. Nothing is aggregated over tasks until all of its runs are in."""

import math
from dataclasses import dataclass

from benchmarks import stats
from benchmarks.index import Series, SuiteResults


@dataclass
class Entrant:
    """One algorithm, or the best on each task of several: a peer's variants, or several peers."""

    name: str
    members: list[Series]

    @property
    def envs(self) -> list[str]:
        return list(dict.fromkeys(series.env for series in self.members))

    @property
    def complete(self) -> bool:
        return all(series.complete for series in self.members)

    @property
    def progress(self) -> str:
        done = sum(len(series.runs) + len(series.failures) for series in self.members)
        return f"{done} of {sum(len(series.seeds) for series in self.members)} runs"

    def only(self, envs: list[str]) -> Entrant:
        return Entrant(self.name, [series for series in self.members if series.env in envs])

    def on(self, env: str, steps: float = math.inf) -> Series:
        return stats.best(self.only([env]).members, steps)


def parts(results: SuiteResults) -> dict[str, list[Series]]:
    """The held-out tasks apart from the others, without what does not apply."""
    grouped: dict[str, list[Series]] = {"Tuning tasks" if results.held_out else "All tasks": [], "Held-out tasks": []}
    for series in results.series:
        if series.seeds:
            list(grouped.values())[series.env in results.held_out].append(series)
    return {title: own for title, own in grouped.items() if own}


def by_algorithm(loaded: list[Series]) -> list[Entrant]:
    names = dict.fromkeys(series.algorithm for series in loaded)
    return [Entrant(name, [series for series in loaded if series.algorithm == name]) for name in names]


def ours(loaded: list[Series]) -> list[Entrant]:
    return by_algorithm([series for series in loaded if not series.peer])


def peers(loaded: list[Series]) -> list[Entrant]:
    names = dict.fromkeys(series.peer for series in loaded if series.peer)
    return [Entrant(name, [series for series in loaded if series.peer == name]) for name in names]


def rivals(own: Entrant, loaded: list[Series]) -> list[Entrant]:
    """The peers that an algorithm is held against; last, if there are several, the best of them on each task."""
    chosen = [peer for peer in peers(loaded) if peer.name in (own.members[0].against or [])]
    members = [series for peer in chosen for series in peer.members]
    return chosen + [Entrant(f"Best of {', '.join(peer.name for peer in chosen)}", members)] * (len(chosen) > 1)


def entrants(loaded: list[Series]) -> list[Entrant]:
    """The rows of a summary. While a peer is incomplete, its finished variants stand under their own names."""
    rows = ours(loaded)
    for peer in peers(loaded):
        rows += [peer, *(variant for variant in by_algorithm(peer.members) if variant.complete and not peer.complete)]
    rows += [rival for own in ours(loaded) for rival in rivals(own, loaded)]
    return list({entrant.name: entrant for entrant in rows}.values())


def families(loaded: list[Series]) -> list[list[Entrant]]:
    """Algorithms that are held against the same peers, with those peers; then any that are left."""
    grouped: dict[tuple[str, ...], list[Entrant]] = {}
    for own in sorted(ours(loaded), key=lambda own: (not own.members[0].against, own.members[0].against or [])):
        grouped.setdefault(tuple(own.members[0].against or []), []).append(own)
    for peer in peers(loaded):
        for against in [against for against in grouped if peer.name in against] or [()]:
            grouped.setdefault(against, []).append(peer)
    return list(grouped.values())
