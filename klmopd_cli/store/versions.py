"""The versions of the stored files, and of what each stage computes."""

FORMAT = 3  # of the stored files
STORE = ".store"

# Raise a stage's number when its output changes. It and the stages after it are then run again,
# and the earlier results are kept under another name.
STAGE_VERSIONS = {
    "read": 2,
    "statistics": 3,
    "tokenize": 2,
    "pretrain": 3,
    "teacher": 3,
    "calibrate": 1,
    "distill": 3,
    "evaluate": 2,
    "final-kl": 1,
    "baseline": 3,
}
