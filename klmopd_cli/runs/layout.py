"""The names inside an out folder, and the versions of what is computed there."""

FORMAT = 2  # of the stored files
STORE = ".store"
MANIFEST = "experiment.json"
RECORDS = "records"
GROUNDWORK = "calibration"  # the record of a seed's stages up to the calibration

# Raise a stage's number when its output changes. It and the stages after it are then run again,
# and the earlier results are kept under another name.
MATHS = {
    "read": 2,
    "statistics": 2,
    "tokenize": 1,
    "pretrain": 2,
    "teacher": 2,
    "calibrate": 1,
    "distill": 2,
    "evaluate": 1,
    "final-kl": 1,
}

COLUMNS = {
    "metrics": ["seed", "arm", "objective", "metric", "k", "value"],
    "calibration": ["seed", "teacher", "position", "discrepancy", "weight", "prefixes"],
    "timings": ["seed", "stage", "arm", "seconds", "requests"],
    "curves": ["seed", "stage", "arm", "step", "quantity", "value"],
    "user_groups": ["seed", "arm", "objective", "group", "hits", "weight"],
    "code_usage": ["seed", "position", "codes_used", "codebook_size", "largest_share"],
}
