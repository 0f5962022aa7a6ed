"""Keeps short episodes from being favoured."""


class StartOrder[T]:
    """
    Releases finished episodes in the order in which they started.

    In parallel environments short episodes finish first, so the first to finish are a biased sample. The first to
    start are not.

    :param patience: Episodes held back at most, after which the oldest running one is no longer waited for. It is
        released when it ends.
    """

    def __init__(self, first: int = 0, patience: float = 10_000) -> None:
        self.next, self.patience = first, patience
        self.held: dict[int, T] = {}

    def finish(self, number: int, episode: T) -> list[T]:
        if number < self.next:
            return [episode]
        self.held[number] = episode
        if len(self.held) > self.patience:
            self.next = min(self.held)
        released = []
        while self.next in self.held:
            released.append(self.held.pop(self.next))
            self.next += 1
        return released

    def drain(self) -> list[T]:
        """The episodes still held back, once the running ones are known never to end."""
        return [self.held.pop(number) for number in sorted(self.held)]
