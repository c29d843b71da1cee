"""A small allowance for the quiet streams of a lane, which a busy stream cannot use up."""

#: The lane's allowance is that of this many streams, however many its minion has.
STREAM_SHARES = 4


class Allowance:
    """A leaky bucket for each stream, and one for the whole lane. Times are monotonic."""

    __slots__ = ("_capacity", "_lane_empty_at", "_rate", "_stream_empty_at")

    def __init__(self, rate: float, capacity: float) -> None:
        """`rate`, for each second, and `capacity` are those of one stream."""
        self._rate, self._capacity = rate, capacity
        self._lane_empty_at = 0.0
        self._stream_empty_at: dict[int, float] = {}

    def take(self, stream: int, amount: float, now: float) -> bool:
        """Use `amount` of the allowance. Returns False, and uses none, if less is left."""
        seconds, full_at = amount / self._rate, now + self._capacity / self._rate
        own = max(self._stream_empty_at.get(stream, now), now) + seconds
        shared = max(self._lane_empty_at, now) + seconds / STREAM_SHARES
        if own > full_at or shared > full_at:
            return False
        self._stream_empty_at[stream], self._lane_empty_at = own, shared
        return True

    def forfeit(self, stream: int, now: float) -> None:
        """Use up what is left of one stream's allowance, and none of the lane's."""
        self._stream_empty_at[stream] = now + self._capacity / self._rate
