"""Small logs for the readers' tests."""

from klmopd_cli.ingest.log_reader import read_log
from klmopd_cli.spec.experiment import Spec

COLUMNS = {"user": "user", "item": "item", "time": "time", "event": "event"}
OBJECTIVES = {"click": {"events": ["view"]}, "sales": {"events": ["buy"], "weight": ["price"]}}
HEADER = "user,item,time,event,price\n"


def spec_for(path, objectives=OBJECTIVES, **data):
    data = {"path": path, "columns": COLUMNS} | data
    return Spec.model_validate({"name": "test", "data": data, "objectives": objectives})


def read(path, content=None, objectives=OBJECTIVES, **data):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    spec = spec_for(path, objectives, **data)
    return read_log(spec.data, spec.objectives)


def rows_of(log):
    """(user, item, seconds, event, *weights), in the log's order."""
    users, items = log.user_ids.to_pylist(), log.item_ids.to_pylist()
    columns = zip(
        log.user, log.item, log.time.tolist(), log.event, log.weight.tolist(), strict=True
    )
    return [(users[u], items[i], t / 1e6, log.event_names[e], *w) for u, i, t, e, w in columns]
