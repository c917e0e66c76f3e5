"""From a point in the ranges to a spec. No torch.

A point holds factors as they were drawn. So the same point gives the validation run its steps, and
the test run, which has more rows, more steps in proportion.
"""

import math
from typing import Any

from klmopd_cli.errors import InputError
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.keys import dotted
from klmopd_cli.spec.loading import validate_spec
from klmopd_cli.spec.sizing import ARM_EXTRAS, Sizes, arm_settings, joint_sft_budget, resolve
from klmopd_cli.spec.systems import JOINT_SFT
from klmopd_cli.spec.training import Budget
from klmopd_cli.spec.tuning import ARM_PREFIX, DEFAULT_RANGES, SHARED, Range

Point = dict[str, Any]  # by the range's key. An empty one stands for the spec's own settings
PLACE = "tuning.ranges"
ARM_STEPS, TEACHER_STEPS, MAX_PASSES = "arms.steps", "teachers.steps", "teachers.max_passes"
ANY_ARM = "mopd"


class Space:
    """The settings that one search may change: those of `SHARED`, an arm or `joint-sft`."""

    def __init__(self, spec: Spec, system: str) -> None:
        self.system = system
        own = {key for key, each in spec.tuning.ranges.items() if each}
        teachers = {key for key in {*DEFAULT_RANGES, *own} if key.startswith("teachers.")}
        unused = teachers if len(spec.objectives) == 1 else set()
        if idle := sorted(unused & own):
            raise InputError(
                f"{PLACE}.{idle[0]} would have no effect, as one objective needs no teachers; "
                "remove it"
            )
        extras = {ARM_PREFIX + name: arm for arm, names in ARM_EXTRAS.items() for name in names}
        ranges = DEFAULT_RANGES | spec.tuning.ranges
        self.ranges = {
            key: each
            # An arm's extra key comes last, so that all arms draw the others alike.
            for key in sorted(ranges.keys() - unused, key=lambda key: (key in extras, key))
            if (each := ranges[key])
            and key.startswith(ARM_PREFIX) == (system != SHARED)
            and extras.get(key, system) == system
        }

    def check(self, spec: Spec, sizes: Sizes) -> None:
        """Refuses a range with an end or a choice that no spec can hold."""
        for key, each in self.ranges.items():
            for drawn in each.times or each.between or each.among or ():
                resolve(self.apply(spec, sizes, {key: drawn}), sizes)

    def settings(self, spec: Spec, sizes: Sizes) -> dict[str, Any]:
        """The values in force under the ranges' keys."""
        return {key: self._in_force(spec, sizes, key) for key in self.ranges}

    def apply(self, spec: Spec, sizes: Sizes, point: Point) -> Spec:
        """`spec`, with the ranges' keys written out, for a run on rows of these sizes."""
        # Writing out a model's own shape could change it, as other defaults ask what was given.
        keys = [key for key in self.ranges if key in point or key.endswith(Budget._fields)]
        # Default rates follow the model's width, and default steps the batch size.
        keys.sort(key=lambda key: (key.endswith(".steps"), bool(self.ranges[key].times)))
        changed = spec
        for key in keys:
            value = before = self._in_force(changed, sizes, key)
            if key in point:
                value = _value(key, self.ranges[key], point[key], before)
            changed = self._with(changed, key, value)
            if key == TEACHER_STEPS and MAX_PASSES not in point:
                # Given steps would lift the default limit, and a fixed limit would undo them.
                limit = self._in_force(spec, sizes, MAX_PASSES)
                if limit and key in point:
                    limit = _tidy(limit * self._in_force(changed, sizes, key) / before)
                changed = self._with(changed, MAX_PASSES, limit)
        if self.system == JOINT_SFT and len(spec.objectives) > 1 and point:
            rows = joint_sft_budget(resolve(spec, sizes), sizes.objective_rows).requests
            rows += _further_rows_of_an_arm(spec, sizes, point)
            batch_size = self._in_force(changed, sizes, "arms.batch_size")
            changed = self._with(changed, ARM_STEPS, max(math.ceil(rows / batch_size), 1))
        return changed

    def _in_force(self, spec: Spec, sizes: Sizes, key: str) -> Any:
        resolved = resolve(spec, sizes)
        if self.system == SHARED:
            keys = resolved.model_dump()
            keys["teachers"]["model"] = keys["teachers"]["model"] or keys["model"]
            return dotted(keys).get(key)
        if self.system == JOINT_SFT:
            settings = joint_sft_budget(resolved, sizes.objective_rows)._asdict()
        else:
            settings = dict(arm_settings(resolved, self.system))
        return settings.get(key.removeprefix(ARM_PREFIX))

    def _with(self, spec: Spec, key: str, value: Any) -> Spec:
        if value is None:
            return spec
        *path, name = key.split(".")
        if self.system != SHARED:
            path.insert(1, self.system)
        section = keys = spec.model_dump(exclude_unset=True)
        for part in path:
            section[part] = section.get(part) or {}
            section = section[part]
        section[name] = value
        return validate_spec(keys, PLACE)


def _further_rows_of_an_arm(spec: Spec, sizes: Sizes, point: Point) -> int:
    """Beyond those of `distill`. With as many more, `joint-sft` still costs what that arm does."""
    plain = spec.model_copy(update={"arms": {}})
    resolved = resolve(Space(plain, ANY_ARM).apply(plain, sizes, point), sizes)
    return arm_settings(resolved, ANY_ARM).budget.requests - resolved.distill.budget.requests


def _value(key: str, range_: Range, drawn: Any, before: Any) -> Any:
    if range_.among:
        return drawn
    if type(before) not in (int, float) or (range_.times and not before):
        form = "between or among" if type(before) in (int, float) else "among"
        raise InputError(f"{PLACE}.{key}: the spec's value for it is {before}, so give {form}")
    value = before * drawn if range_.times else drawn
    if isinstance(before, float):
        return _tidy(value)
    return max(round(value), 1) if range_.times else round(value)


def _tidy(value: float) -> float:
    return float(f"{value:.3g}")
