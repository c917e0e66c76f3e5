"""The names inside an experiment's folder, and the columns of its tables."""

MANIFEST = "experiment.json"
RECORDS = "records"
EXTERNAL = "external"  # the records of systems that were scored from their lists, for all seeds
TEACHERS_PRETRAINING = "pretrain-teachers"  # a stage of `timings.csv`, with `teachers.model`
SHARED_STAGES = "calibration"  # the record of a seed's stages up to the calibration

COLUMNS = {
    "metrics": ["seed", "arm", "objective", "metric", "k", "value"],
    "calibration": ["seed", "teacher", "position", "discrepancy", "weight", "prefixes"],
    "timings": ["seed", "stage", "arm", "seconds", "requests"],
    "curves": ["seed", "stage", "arm", "step", "quantity", "value"],
    "user_groups": ["seed", "arm", "objective", "group", "hits", "weight"],
    "diagnostics": ["seed", "arm", "objective", "quantity", "value"],
    "code_usage": ["seed", "position", "codes_used", "codebook_size", "largest_share"],
    "front": ["seed", "arm", "share", "objective", "metric", "k", "value"],
    "front_groups": ["seed", "arm", "share", "objective", "group", "hits", "weight"],
}
