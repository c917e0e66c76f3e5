"""The one table of systems: everything that gives top-K lists and is scored.

An entry's code is found by its name, with `_` for `-`: a distilling arm's loss in
`training/arms.py`, and a baseline's file in `baselines/`.
"""

from enum import Enum, auto
from typing import NamedTuple

TEACHER_PREFIX = "teacher-"
JOINT_SFT = "joint-sft"


class Kind(Enum):
    DISTILLED = auto()  # an arm that minimises a loss against the teachers
    MERGED = auto()  # an arm made from the teachers' weights, with no training
    INITIAL = auto()
    TEACHER = auto()
    FINE_TUNED = auto()  # the initial model, trained on all objectives' rows
    BASELINE = auto()  # not a generative model


class System(NamedTuple):
    kind: Kind
    by_default: bool = False  # in `ablate`
    compared_with: str | None = None  # the arm that it differs from in one thing
    calibrated: bool = False  # its loss reads what calibration measured
    seeded: bool = False  # a baseline that is fitted anew for each seed
    vetoable: bool = False  # its loss is a sum of reverse KLs, so one teacher can veto an item


CUSTOM_ARM = System(Kind.DISTILLED, compared_with="mopd", calibrated=True)

# In the order of tables and files.
SYSTEMS = {
    "kl-mopd": System(Kind.DISTILLED, True, "mopd", calibrated=True, vetoable=True),
    "mopd": System(Kind.DISTILLED, True, vetoable=True),
    "forward-kl": System(Kind.DISTILLED, True, "kl-mopd", calibrated=True),
    "dynamic-weights": System(Kind.DISTILLED, True, "kl-mopd", vetoable=True),
    "pre-averaged": System(Kind.DISTILLED, True, "kl-mopd", calibrated=True),
    "constant-weights": System(Kind.DISTILLED, False, "kl-mopd", calibrated=True, vetoable=True),
    "weight-average": System(Kind.MERGED, False, "mopd"),
    "posterior-mixture": System(Kind.DISTILLED, False, "mopd"),
    "smopd-style": System(Kind.DISTILLED, False, "mopd"),
    "trust-mopd-style": System(Kind.DISTILLED, False, "mopd", calibrated=True, vetoable=True),
    "initial": System(Kind.INITIAL, True),
    TEACHER_PREFIX: System(Kind.TEACHER, True),  # one for each objective
    JOINT_SFT: System(Kind.FINE_TUNED, True),
    "popular": System(Kind.BASELINE, True),
    "recent": System(Kind.BASELINE, True),
    "frequent": System(Kind.BASELINE, True),
    "item-knn": System(Kind.BASELINE, True),
    "reranker": System(Kind.BASELINE, True),
    "als": System(Kind.BASELINE),
    "sasrec": System(Kind.BASELINE, seeded=True),
}


def names_of(*kinds: Kind) -> tuple[str, ...]:
    return tuple(name for name, system in SYSTEMS.items() if system.kind in kinds)


ARMS = names_of(Kind.DISTILLED, Kind.MERGED)
MAIN_ARMS = tuple(name for name in ARMS if SYSTEMS[name].by_default)
BASELINES = names_of(Kind.BASELINE)


def _entry(name: str) -> str:
    return TEACHER_PREFIX if name.startswith(TEACHER_PREFIX) else name


def system(name: str) -> System:
    """A name that is not in the table is a researcher's own arm."""
    return SYSTEMS.get(_entry(name), CUSTOM_ARM)


def is_reference(name: str) -> bool:
    """Every system but the arms."""
    return system(name).kind not in (Kind.DISTILLED, Kind.MERGED)


def is_student(name: str) -> bool:
    """Is it made from the initial model, for all objectives?"""
    return system(name).kind in (Kind.DISTILLED, Kind.MERGED, Kind.FINE_TUNED)


def default_arm(objectives: int) -> str:
    """With one objective there is nothing to distil."""
    return "kl-mopd" if objectives > 1 else JOINT_SFT


def reference_systems(objectives: list[str]) -> list[str]:
    """Those that are scored beside any arm, with a teacher for each of `objectives`."""
    names = [name for name in SYSTEMS if is_reference(name) and SYSTEMS[name].by_default]
    teachers = [TEACHER_PREFIX + objective for objective in objectives]
    return [each for name in names for each in (teachers if name == TEACHER_PREFIX else [name])]


def system_order(name: str) -> tuple[float, str]:
    """The key by which files and tables list systems. Custom arms follow the other arms."""
    if _entry(name) in SYSTEMS:
        return list(SYSTEMS).index(_entry(name)), name
    return list(SYSTEMS).index("initial") - 0.5, name
