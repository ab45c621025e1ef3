from enum import IntEnum


class ExitStatus(IntEnum):
    DONE = 0
    RUN_KILLED = 1
    BAD_INPUT = 2
    REDIS_UNREACHABLE = 3
    # What a shell reports for a process ended by SIGINT and by SIGPIPE.
    INTERRUPTED = 130
    PIPE_CLOSED = 141
