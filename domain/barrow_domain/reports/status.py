"""A record's status, and its wording."""

from enum import IntEnum


class Status(IntEnum):
    WAITING = 1
    IN_PROGRESS = 2
    GENERATING = 3
    COMPLETED = 4
    FAILED = 5


UNSUBMITTED = (Status.WAITING, Status.IN_PROGRESS)
UNFINISHED = (Status.GENERATING, Status.FAILED)

_FOR_ADMINS = {1: "待测评", 2: "测评中", 3: "生成中", 4: "已完成", 5: "生成失败"}
_FOR_USERS = _FOR_ADMINS | {5: "报告生成失败，请联系客服"}
_UNKNOWN = "未知"  # an application may have statuses of its own


def text_for_admins(status: int) -> str:
    return _FOR_ADMINS.get(status, _UNKNOWN)


def text_for_users(status: int) -> str:
    return _FOR_USERS.get(status, _UNKNOWN)
