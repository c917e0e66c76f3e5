"""The versions of the stored files, and of what each stage computes."""

FORMAT = 2  # of the stored files
STORE = ".store"

# Raise a stage's number when its output changes. It and the stages after it are then run again,
# and the earlier results are kept under another name.
STAGE_VERSIONS = {
    "read": 2,
    "statistics": 2,
    "tokenize": 1,
    "pretrain": 2,
    "teacher": 2,
    "calibrate": 1,
    "distill": 2,
    "evaluate": 2,
    "final-kl": 1,
    "baseline": 1,
}
