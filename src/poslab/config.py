"""Every setting, with its type, default and checks. docs/configuration.md describes them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from poslab.errors import PoslabError, suggest

Share = Annotated[float, Field(ge=0, lt=1)]
# YAML reads a bare number as a number, and Norwegian's language code as false.
Text = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) in (int, float) else v)]
Language = Annotated[Text, BeforeValidator(lambda v: "no" if v is False else v)]

# These say where and how a run executes. Changing one does not make it another run.
OPERATIONAL_KEYS = (
    "run_dir",
    "output_dir",
    "variant",
    "wandb.",
    "study.",
    "data.path",
    "data.origin",
    "data.cache_dir",
    "train.threads",
    "train.device",
    "train.kernels",
    "train.checkpoint_every",
    "train.log_every",
)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelConfig(Section):
    d_model: PositiveInt = 128
    heads: PositiveInt = 4
    feed_forward: PositiveInt = 512
    encoder_layers: PositiveInt = 3
    decoder_layers: PositiveInt = 3
    dropout: Share = 0.1
    norm: Literal["post", "pre"] = "post"
    token_init: Literal["normal", "xavier"] = "normal"
    token_init_std: PositiveFloat | None = None
    branch_init_gain: PositiveFloat = 1.0
    rescale_logits: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.d_model % self.heads:
            fitting = [h for h in range(1, min(self.d_model, 32) + 1) if self.d_model % h == 0]
            raise ValueError(
                f"model.heads={self.heads} does not divide model.d_model={self.d_model}. "
                f"Use one of {', '.join(map(str, fitting))}."
            )
        if self.token_init == "xavier" and self.token_init_std is not None:
            raise ValueError("model.token_init_std needs model.token_init=normal.")
        return self


class ScalingConfig(Section):
    name: Text = "sqrt_d"
    exponent: float = 0.5


class BuiltinConfig(Section):
    train_pairs: PositiveInt = 30_000
    val_pairs: PositiveInt = 200
    test_pairs: PositiveInt = 500
    min_words: Annotated[int, Field(ge=3)] = 3
    max_words: Annotated[int, Field(ge=3, le=2000)] = 20

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_words > self.max_words:
            raise ValueError("data.builtin.min_words must not exceed data.builtin.max_words.")
        return self


class DataConfig(Section):
    name: Literal["builtin", "multi30k", "iwslt17", "wmt14", "hub", "files"] = "builtin"
    source: Language = "en"
    target: Language = "de"
    path: Text | None = None
    encoding: Text | None = None
    source_column: PositiveInt | Language | None = None
    target_column: PositiveInt | Language | None = None
    tsv_quotes: Literal["check", "literal", "csv"] = "check"
    hub_id: Text | None = None
    hub_config: Text | None = None
    hub_revision: Text | None = None
    hub_data_dir: Text | None = None
    origin: Text | None = None
    vocab_size: PositiveInt = 4000
    tokenizer_sample: PositiveInt = 500_000
    max_tokens: PositiveInt = 256
    seed: NonNegativeInt = 0
    cache_dir: Text | None = None
    builtin: BuiltinConfig = BuiltinConfig()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.source.lower() == self.target.lower():
            raise ValueError(f"data.source and data.target are both '{self.source}'.")
        if isinstance(self.source_column, int) != isinstance(self.target_column, int):
            raise ValueError("Give both data.source_column and data.target_column as numbers.")
        if self.source_column is not None and self.source_column == self.target_column:
            raise ValueError("data.source_column and data.target_column are the same column.")
        return self


class LengthConfig(Section):
    limit: Annotated[int, Field(ge=4, le=500)] | None = None
    capped: bool = True
    held_out: PositiveInt = 100
    join_share: NonNegativeFloat = 0.25
    joins: tuple[Annotated[int, Field(ge=2, le=16)], ...] = (2, 3, 4)


class OptimConfig(Section):
    name: Literal["adam", "muon"] = "adam"
    lr: PositiveFloat | None = 2e-3
    muon_lr: PositiveFloat = 0.01
    betas: tuple[Share, Share] = (0.9, 0.98)
    eps: PositiveFloat = 1e-9
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["linear", "inverse_sqrt"] = "linear"
    warmup_steps: PositiveInt | None = None
    warmup_share: Share = 0.25


class TrainConfig(Section):
    max_steps: PositiveInt = 1000
    batch_tokens: PositiveInt = 1500
    micro_batch_tokens: PositiveInt = 4096
    label_smoothing: Share = 0.1
    average_last: PositiveInt = 1
    average_every: PositiveInt = 100
    validate_every: PositiveInt = 500
    validation_only: bool = False
    checkpoint_every: PositiveInt = 250
    log_every: PositiveInt = 50
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    kernels: Literal["auto", "plain"] = "auto"
    threads: PositiveInt | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.average_last - 1) * self.average_every >= self.max_steps:
            raise ValueError(
                f"train.average_last={self.average_last} checkpoints, train.average_every="
                f"{self.average_every} steps apart, do not fit in train.max_steps={self.max_steps}."
            )
        return self


class EvalConfig(Section):
    beam: PositiveInt = 4
    length_penalty: NonNegativeFloat = 0.6
    max_length_ratio: PositiveFloat = 1.0
    max_length_extra: NonNegativeInt = 50
    batch_tokens: PositiveInt = 6000
    diagnostics: bool = True

    def output_cap(self, source_pieces: int) -> int:
        """The most pieces that the translation of a source of this length may have."""
        return max(1, int(self.max_length_ratio * source_pieces) + self.max_length_extra)


class WandbConfig(Section):
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: Text | None = None
    entity: Text | None = None


class StudyConfig(Section):
    name: Text | None = None
    margin: PositiveFloat = 0.5


class Config(Section):
    seed: NonNegativeInt = 1
    run_dir: Text | None = None
    output_dir: Text = "runs"
    variant: Text | None = None
    # `name`, `_target_` and whatever arguments that class takes. The class checks them.
    position: dict[str, Any]
    scaling: ScalingConfig = ScalingConfig()
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()
    length: LengthConfig = LengthConfig()
    optim: OptimConfig = OptimConfig()
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()
    wandb: WandbConfig = WandbConfig()
    study: StudyConfig = StudyConfig()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not all(isinstance(self.position.get(key), str) for key in ("name", "_target_")):
            raise ValueError("A position scheme's YAML file needs a `name` and a `_target_`.")
        return self

    @property
    def arm(self) -> str:
        """The two switches of row (E), and the name of any other variation, as a label."""
        switches = f"{self.position['name']}-{self.scaling.name}"
        return f"{switches},{self.variant}" if self.variant else switches

    @property
    def label(self) -> str:
        return f"{self.arm} seed {self.seed}"

    def identity(self) -> dict[str, Any]:
        """The settings that make this run what it is, by dotted key."""
        flat = flatten(self.model_dump(mode="json"))
        return {key: value for key, value in flat.items() if not key.startswith(OPERATIONAL_KEYS)}


class BadSetting(PoslabError):
    """A setting was refused. `key` lets the caller say in which file and line it stands."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def parse_config(settings: Mapping[str, Any]) -> Config:
    """Turn nested plain containers into a checked `Config`."""
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        raise bad_setting(error, known=list(flatten(default_settings()))) from None


def with_overrides(config: Config, overrides: Mapping[str, Any]) -> Config:
    """A checked copy with other values for these dotted keys."""
    settings = config.model_dump(mode="json")
    for key, value in flatten(overrides).items():
        *sections, name = key.split(".")
        section = settings
        for part in sections:
            section = section.setdefault(part, {})
            if not isinstance(section, dict):
                raise BadSetting(f"There is no setting '{key}'.", key)
        section[name] = value
    return parse_config(settings)


def default_settings() -> dict[str, Any]:
    """All defaults as plain containers, without a position scheme."""
    return Config.model_construct(position={}).model_dump(mode="json")


def bad_setting(error: ValidationError, known: list[str], prefix: str = "") -> BadSetting:
    """The first of pydantic's complaints, in one line with the fix."""
    first = error.errors()[0]
    parts = [prefix + str(first["loc"][0]), *map(str, first["loc"][1:])] if first["loc"] else []
    # Pydantic appends the member of a union, or the index in a list, to the key.
    key = next((k for k in known if ".".join(parts).startswith(k + ".")), ".".join(parts))
    if first["type"] == "value_error":
        return BadSetting(str(first["ctx"]["error"]), key)
    if first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        sections = {k.rpartition(".")[0] for k in known} - {""}
        return BadSetting(f"There is no setting '{key}'. {suggest(key, {*known, *sections})}", key)
    if first["type"] == "literal_error":
        choices = first["ctx"]["expected"].split("'")[1::2]
        fix = suggest(str(first["input"]), choices)
    else:
        fix = first["msg"].replace("Input should", "It should") + "."
    return BadSetting(f"{key}={first['input']} is not valid. {fix}", key)


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """One phrase for each key whose values differ."""
    keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return [f"{key} ({old.get(key)} against {new.get(key)})" for key in keys]
