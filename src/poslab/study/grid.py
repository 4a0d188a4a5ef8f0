"""The arms and seeds that a command asks for, as overrides."""

from dataclasses import dataclass, replace
from itertools import product

from poslab.config import BadSetting, flatten
from poslab.config.compose import Composer
from poslab.config.overrides import Setting, spell
from poslab.config.study import Declaration
from poslab.errors import PoslabError


@dataclass(frozen=True)
class GridArm:
    own: dict[str, Setting]  # one value for each key that sets it apart from the others
    seeds: Setting | None  # None leaves the seed to the config
    label: str | None = None  # if the study declares this arm


def declared_arms(declaration: Declaration, composer: Composer) -> list[GridArm]:
    arms = []
    for label, overrides in declaration.arms.items():
        values = flatten(overrides or {})
        seeds = values.pop("seed", declaration.seeds)
        try:
            own = [composer.parse(f"{key}={spell(value)}") for key, value in values.items()]
        except PoslabError as error:
            raise composer.located(BadSetting(str(error), f"study.arms.{label}")) from None
        arms.append(GridArm({setting.key: setting for setting in own}, _seeds(seeds), label))
    return arms


def expand(
    declared: list[GridArm], given: dict[str, Setting], usual_seeds: object
) -> list[GridArm]:
    """An override replaces its key's value in every arm, and a sweep multiplies the arms.

    An arm keeps its label and its own seeds if it is still one of those declared. An experiment
    that some declared arms have selects those, as the others' settings may not suit it.
    """
    arm_keys = {key for arm in declared for key in arm.own}
    varying = [s for key, s in given.items() if key != "seed" and (s.swept or key in arm_keys)]
    experiments = [arm.own["experiment"] for arm in declared if "experiment" in arm.own]
    arms: list[GridArm] = []
    for start in declared or [GridArm({}, None)]:
        earlier = [arm.own for arm in arms]
        for chosen in product(*(setting.each() for setting in varying)):
            own = start.own | {setting.key: setting for setting in chosen}
            experiment = own.get("experiment")
            if experiment in experiments and experiment != start.own.get("experiment"):
                continue
            if own not in earlier:
                known = (arm for arm in declared if arm.own == own)
                arm = next(known, GridArm(own, _seeds(usual_seeds)))
                arms.append(replace(arm, seeds=given.get("seed", arm.seeds)))
    return arms


def _seeds(seeds: object) -> Setting | None:
    if seeds is None:
        return None
    values = tuple(map(spell, seeds if isinstance(seeds, list | tuple) else [seeds]))
    return Setting("seed", "seed", values, swept=len(values) > 1)
