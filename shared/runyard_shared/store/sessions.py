"""A session's transcript: the journals of its runs, in one list."""

from runyard_shared.store.keys import key
from runyard_shared.store.scripts import Op, read

TRANSCRIPT_PAGE = 256


def transcript_page(session_id: str, first: int) -> Op[list[bytes]]:
    return read(("LRANGE", key("transcript", session_id), first, first + TRANSCRIPT_PAGE - 1), list)
