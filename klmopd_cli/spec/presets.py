"""Public logs as their publishers ship them: the `data` keys and objectives that each implies."""

from typing import Any

SEQUENCES, LEAVE_ONE_OUT = "sequences", "leave-one-out"


def _columns(user: str, item: str, time: str, event: str | None = None) -> dict[str, str | None]:
    return {"user": user, "item": item, "time": time, "event": event}


PRESETS: dict[str, dict[str, Any]] = {
    "taobao": {
        "data": {
            "header": ["user", "item", "category", "event", "time"],
            "columns": _columns("user", "item", "time", "event"),
            "time_format": "seconds",
            "start": 1511539200,  # the file has stray stamps, some negative and some in 2037
            "end": 1512316800,
        },
        "objectives": {"click": {"events": ["pv"]}, "conversion": {"events": ["buy"]}},
    },
    "yoochoose": {
        "data": {
            "columns": _columns("session", "item", "time"),
            "files": [
                {
                    "path": "yoochoose-clicks.dat*",
                    "header": ["session", "time", "item", "category"],
                    "event": "click",
                },
                {
                    "path": "yoochoose-buys.dat*",
                    "header": ["session", "time", "item", "price", "quantity"],
                    "event": "buy",
                },
            ],
        },
        "objectives": {
            "click": {"events": ["click"]},
            "gmv": {"events": ["buy"], "weight": ["price", "quantity"]},
        },
    },
    "tencentgr": {
        "data": {
            "nested": "seq",
            "columns": _columns("user_id", "item_id", "timestamp", "action_type"),
            # The 10M edition ends in exposures alone, which would fill the test window.
            "ignore_events": ["0", ""],
        },
        # A row has the label of its furthest step, so a conversion is a click too.
        "objectives": {"click": {"events": ["1", "2"]}, "conversion": {"events": ["2"]}},
    },
    "retailrocket": {
        "data": {"columns": _columns("visitorid", "itemid", "timestamp", "event")},
        "objectives": {"click": {"events": ["view"]}, "purchase": {"events": ["transaction"]}},
    },
    "otto": {
        "data": {"nested": "events", "columns": _columns("session", "aid", "ts", "type")},
        "objectives": {
            "click": {"events": ["clicks"]},
            "conversion": {"events": ["carts", "orders"]},
        },
    },
    "kuairand": {
        "data": {"columns": _columns("user_id", "video_id", "time_ms")},
        "objectives": {
            "click": {"weight": ["is_click"]},
            "watch_time": {"weight": ["long_view", "play_time_ms"]},
        },
    },
    "recbole": {
        "data": {"columns": _columns("user_id", "item_id", "timestamp")},
        "objectives": {"interaction": {}, "rating": {"weight": ["rating"]}},
    },
    SEQUENCES: {
        "data": {
            "columns": _columns("user", "item", "position"),  # as `ingest/sequences.py` gives them
            "time_format": "seconds",
            "split": LEAVE_ONE_OUT,
        },
        "objectives": {"next": {}},
    },
}

SIMULATED_OBJECTIVES = {
    "click": {"events": ["view"]},
    "revenue": {"events": ["buy"], "weight": ["price", "quantity"]},
}
