"""The names of the arms and reference rows, and what each arm is compared with."""

MAIN_ARMS = ("kl-mopd", "mopd", "forward-kl", "dynamic-weights", "pre-averaged")
FURTHER_ARMS = ("weight-average", "posterior-mixture", "smopd-style", "trust-mopd-style")
ARMS = MAIN_ARMS + FURTHER_ARMS
RULES = ("popular", "recent", "frequent")
TEACHER_PREFIX = "teacher-"


def is_reference(row: str) -> bool:
    """Reference rows give context; only arms enter Holm's correction."""
    return row in ("initial", "joint-sft", *RULES) or row.startswith(TEACHER_PREFIX)


def is_student(row: str) -> bool:
    """Is it trained from the initial model, for all objectives?"""
    return row == "joint-sft" or not is_reference(row)


def is_calibrated(row: str) -> bool:
    """Does its loss read what calibration measured? Any arm may, unless it is known not to."""
    without = ("mopd", "dynamic-weights", "weight-average", "posterior-mixture", "smopd-style")
    return not (row in without or is_reference(row))


def reference_rows(objectives: list[str]) -> list[str]:
    return ["initial", *(TEACHER_PREFIX + name for name in objectives), "joint-sft", *RULES]


def row_order(row: str) -> tuple[int, str]:
    """The key by which files and tables list their rows: arms, own arms, reference rows."""
    order = [*ARMS, "own arms", "initial", TEACHER_PREFIX, "joint-sft", *RULES]
    kind = TEACHER_PREFIX if row.startswith(TEACHER_PREFIX) else row
    return order.index(kind if kind in order else "own arms"), row


def default_baseline(row: str) -> str | None:
    """The arm that `row` differs from in one thing."""
    if row == "mopd" or is_reference(row):
        return None
    return "kl-mopd" if row in MAIN_ARMS[2:] else "mopd"
