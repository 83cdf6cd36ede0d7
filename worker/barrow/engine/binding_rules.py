"""Who may use a queue's name, and whose outbox rows are its own. Pure: `bindings` stores the results.

A store that restarts, fails over or loses its data looks like another store. What tells them apart is that a
successor never runs beside the store that it replaces. So a newcomer waits until the holder's processes have
seen the change or have stopped, and it is refused for good if the holder is seen to go on.
"""

from collections.abc import Iterable
from enum import Enum, auto

from msgspec import Struct, json

from barrow.engine.source import Identity

_MOST_REMEMBERED = 100


class Verdict(Enum):
    BOUND = auto()
    WAIT = auto()
    REFUSED = auto()


class Writer(Struct, frozen=True, array_like=True):
    """What an outbox row says of its store. It has only the place if the store had not answered yet."""

    place: str
    token: str = ""
    term: str = ""
    first: "Writer | None" = None  # what its process first found there, if that has changed since

    @classmethod
    def of(cls, store: Identity, first: Identity | None = None) -> "Writer":
        earlier = cls.of(first) if first and not _same(first, store) else None
        return cls(store.place, store.token, store.term, earlier)

    @classmethod
    def read(cls, text: str) -> "Writer":
        return json.decode(text, type=cls)

    def __str__(self) -> str:
        return json.encode(self).decode()


class Binding(Struct):
    """Times are on the database's clock."""

    holder: Identity
    history: list[Writer] = []  # the holder's predecessors, oldest first
    places: set[str] = set()  # where any of them has been reached
    shared: set[str] = set()  # where a refused store has been reached
    rivals: dict[str, float] = {}  # since when each other store is known to have run
    seen_at: float = 0  # the holder was there then, or later
    expires_at: float = 0  # renewed by the holder's processes, even while it is down

    def serves(self, store: Identity) -> bool:
        return self._is_holder(store) and store.place in self.places

    def owns(self, writer: Writer) -> bool:
        # A producer may see our store between two changes, where no process that keeps the binding saw it.
        if writer.first and writer.place not in self.shared and self.owns(writer.first):
            return True
        if writer.token:
            return self._is_holder(writer) or any(_same(writer, each) for each in self.history)
        return writer.place in self._spellings() - self.shared

    def knows(self, writer: Writer) -> bool:
        """Whether it is ours, and has no new place to tell of."""
        return self.owns(writer) and writer.place in self._spellings()

    def judge(self, store: Identity, previous: Identity | None, now: float, overlap: float) -> Verdict:
        """`previous` is the store that the asking process was bound to. A handover may take `overlap`."""
        if self._is_holder(store) or self._is_holder(previous):
            return Verdict.BOUND
        if store.token != self.holder.token and store.place not in self.places:
            return Verdict.REFUSED
        if self._came_first(store):
            return Verdict.BOUND
        if self.seen_at > self._running_since(store, now) + overlap:
            return Verdict.REFUSED
        return Verdict.WAIT if self.expires_at > now else Verdict.BOUND

    def admit(self, store: Identity, previous: Identity | None, now: float, late: Iterable[Writer]) -> None:
        """Make it the holder. `late` began to write after the old holder was last seen."""
        if self.rivals.pop(self._key(store), None) is not None and store.token != self.holder.token:
            self.shared -= {store.place, store.alias}  # it was a slow handover, and no second deployment
        self.places.add(store.place)
        if self._is_holder(store):
            self.holder = store if store.term else self.holder
            return
        ran_all_along = store.term not in ("", self.holder.term) and Writer.of(store) in self.history
        was_stranger = self._came_first(store) and (self.expires_at > now or ran_all_along)
        if was_stranger and not self._is_holder(previous):
            self.history = [each for each in self.history if each.token != self.holder.token]
        else:
            between = [each for each in late if self._may_lie_between(each, store)]
            self.history = [*self.history, Writer.of(self.holder), *between][-_MOST_REMEMBERED:]
        self.holder = store

    def note_rival(self, store: Identity, verdict: Verdict, now: float) -> None:
        key = self._key(store)
        self.rivals[key] = self._running_since(store, now)
        self.rivals = dict(list(self.rivals.items())[-_MOST_REMEMBERED:])
        is_twin = (store.token, store.place) == (self.holder.token, self.holder.place)
        is_old_primary = is_twin and Writer.of(store) in self.history  # which a failover left running
        if verdict is Verdict.REFUSED and not is_old_primary:
            self.history = [each for each in self.history if self._key(each) != key]
            self.shared |= {store.place, store.alias} & self._spellings()

    def trust(self, place: str) -> None:
        """Take an admin's word that it leads to the holder, and to no other."""
        self.places.add(place)
        self.shared.discard(place)

    def moved_to(self, store: Identity) -> "Binding":
        """Take an admin's word that this is the holder. The old one is refused from now on."""
        if self._is_holder(store):
            return self
        moved = Binding(store)
        moved.rivals[moved._key(self.holder)] = 0
        return moved

    def _is_holder(self, store: Identity | Writer | None) -> bool:
        return store is not None and _same(store, self.holder)

    def _came_first(self, store: Identity) -> bool:
        """Whether it has data that was taken for lost: it was restored, or the holder is a stranger."""
        tokens = [*(each.token for each in self.history), self.holder.token]
        return store.token in tokens[: tokens.index(self.holder.token)]

    def _may_lie_between(self, writer: Writer, successor: Identity) -> bool:
        """Whether it may have met our store between two changes, while no process kept the binding."""
        if not writer.token or self.owns(writer) or writer.place not in self.places - self.shared:
            return False
        return writer.token == self.holder.token or successor.token != self.holder.token

    def _running_since(self, store: Identity, now: float) -> float:
        """Age counts only against a stranger. A copy is made while its original runs, even to replace it."""
        is_stranger = store.token != self.holder.token and self.holder.server not in ("", store.server)
        return self.rivals.get(self._key(store), now - store.age if is_stranger else now)

    def _key(self, store: Identity | Writer) -> str:
        """A rival with data of its own stays the same rival when it restarts."""
        return f"{store.token} {store.term}" if store.token == self.holder.token else store.token

    def _spellings(self) -> set[str]:
        return self.places | {self.holder.alias or self.holder.place}


def _same(one: Identity | Writer, other: Identity | Writer) -> bool:
    return one.token == other.token and (one.term == other.term or not one.term or not other.term)
