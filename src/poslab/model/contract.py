"""The rules that every position scheme must keep, tried on a small model with random weights.

A scheme that breaks one still trains, and gives a plausible but wrong score.
"""

import copy
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from poslab.config import Config, with_overrides
from poslab.data.tokens import EOS, PAD, EncodedPairs, Sequences
from poslab.errors import PoslabError
from poslab.model.positions import PositionScheme, Shape
from poslab.model.positions.loading import scheme_classes
from poslab.model.transformer import Transformer

TRAINED, LONG = 12, 96  # positions: what the model is told that training uses, and 8 times that
_VOCABULARY = 64
_TOLERANCE = 5e-4  # for outputs of size 1. Rounding gives about 1e-6.
_passed: set[tuple[object, ...]] = set()  # so that a study's seeds share one trial


class BrokenScheme(PoslabError):
    """A position scheme broke a rule of the contract."""


class _Mismatch(Exception):
    """What a rule found."""


class _Difference(_Mismatch):
    """Two finite outputs that should be equal are not."""


RULES: dict[str, tuple[Callable[[Any], None], str]] = {}  # by name: its trial and its usual cause


def _rule(name: str, usual_cause: str) -> Callable[[Callable[[Any], None]], None]:
    return lambda trial: RULES.update({name: (trial, usual_cause)})


class _Trial:
    """Each method tries one rule, in this order."""

    def __init__(self, model: Transformer) -> None:
        self.model, shape = model, model.scheme.shape
        self.sources, self.targets = shape.longest_source, shape.longest_target
        self.source = _sentences(self.sources, self.sources // 3, self.sources - 2)
        self.target = _sentences(*[self.targets] * 3)

    @_rule(
        "the same input gives the same finite output",
        "a hook returns the wrong shape, draws random numbers although self.training is false, "
        "or hides every key from a query (use -1e4, not -inf)",
    )
    def repeatable(self) -> None:
        _compare(self.model(self.source, self.target), self.model(self.source, self.target))

    @_rule(
        "gradients are finite",
        "a hook takes a root or logarithm of 0, even in a branch of torch.where that is not "
        "chosen, or changes its argument in place",
    )
    def trainable(self) -> None:
        with torch.enable_grad():
            states = self.model.train()(self.source, self.target)
            weights = [weight for weight in self.model.parameters() if weight.requires_grad]
            gradients = torch.autograd.grad(
                states, weights, torch.randn_like(states), allow_unused=True
            )
        if not all(gradient.isfinite().all() for gradient in gradients if gradient is not None):
            raise _Mismatch("a gradient is NaN or infinite")

    @_rule(
        "no future token leaks",
        "a hook shifts, sums or normalises along the target's axis, so that later tokens reach "
        "earlier ones",
    )
    def no_future(self) -> None:
        # Each row keeps another part, so a leak need not happen at every position to be seen.
        kept = torch.arange(self.targets) < torch.arange(1, max(2, self.targets))[:, None]
        source, target = (ids[:1].repeat(len(kept), 1) for ids in (self.source, self.target))
        changed = target.where(kept, torch.randint_like(target, EOS + 1, _VOCABULARY))
        for training in (False, True):
            states = []
            for tokens in (target, changed):
                torch.default_generator.manual_seed(0)
                states.append(self.model.train(training)(source, tokens)[kept])
            _compare(*states)

    @_rule(
        "keys that are declared hidden change nothing",
        "self_attention_reach or cross_attention_span leaves out keys that the bias does not hide, "
        "or a hook counts keys from the first one given. Add attention.first_key",
    )
    def band(self) -> None:
        """A watcher is shown all keys, so under one nothing is left out."""
        scheme, hooks = type(self.model.scheme), ("self_attention_reach", "cross_attention_span")
        if all(getattr(scheme, hook) is getattr(PositionScheme, hook) for hook in hooks):
            return
        length = min(LONG, self.model.scheme.max_positions or LONG)
        source, target = _sentences(length), _sentences(length)
        steps = [max(1, length - 4), 1, 1, 1, 1]
        with self.model.watched(lambda *_: None):
            expected = self._in_steps(source, target, steps)
        _compare(self._in_steps(source, target, steps), expected)

    @_rule(
        "cached decoding equals full decoding",
        "a hook counts from a tensor's length, as in arange(x.size(2)), but while decoding it "
        "sees only the newest token. Use the positions that it is given",
    )
    def cached(self) -> None:
        steps = [1, 1, 3, *[1] * self.targets]
        _compare(self._in_steps(self.source, self.target, steps), self._whole())

    @_rule(
        "padding and batch change nothing",
        "a hook uses the padded length, or a statistic of the whole batch. Use "
        "site.source_lengths and attention.mask",
    )
    def alone(self) -> None:
        size, length = int((self.source[1] != PAD).sum()), max(1, self.targets // 2)
        target = self.target.clone()
        target[1, length:] = PAD
        alone = self.model(self.source[1:2, :size], target[1:2, :length])
        _compare(alone, self.model(self.source, target)[1:2, :length])

    @_rule(
        "state follows its hypothesis through the beam",
        "the scheme keeps tensors on self between steps. Keep them in attention.state, with one "
        "row per hypothesis",
    )
    def beam(self) -> None:
        """As the search does: widen to two hypotheses each, then swap them and drop a sentence."""
        model, half = self.model, max(1, self.targets // 2)
        target = _sentences(*[self.targets] * 6)
        target[1::2, 0] = target[::2, 0]
        state = model.encode(self.source)
        model.decode(target[::2, :1], state)
        state.keep_hypotheses(torch.tensor([0, 0, 1, 1, 2, 2]))
        for position in range(1, half):
            model.decode(target[:, position : position + 1], state)
        rows = torch.tensor([5, 4, 3, 3])
        state.keep_sentences(torch.tensor([2, 1]))
        state.keep_hypotheses(rows)
        found = torch.cat(
            [model.decode(part, state) for part in target[rows, half:].split(1, 1)], 1
        )
        afresh = model.encode(self.source[rows // 2])
        _compare(found, model.decode(target[rows], afresh)[:, half:])
        ends = [model.may_end(state), model.may_end(afresh)]
        if ends[0] is not None and ends[1] is not None:
            if ends[0].dtype != torch.bool or ends[0].shape != rows.shape:
                raise _Mismatch("may_end does not give one boolean per hypothesis")
            _compare(ends[0].float(), ends[1].float())

    @_rule(
        "long inputs work",
        "a table is too short (clamp its index, or set self.max_positions), or a window hides "
        "every key from a padded query (use -1e4, not -inf)",
    )
    def long(self) -> None:
        length = min(LONG, self.model.scheme.max_positions or LONG)
        source, target = _sentences(length, 2), _sentences(length, length)
        whole = self.model(source, target)
        _compare(self._in_steps(source, target, [max(1, length - 2), 1, 1]), whole)
        _compare(self.model(source[1:, :2], target[1:, :2]), whole[1:, :2])

    def _whole(self) -> Tensor:
        return self.model(self.source, self.target)

    def _in_steps(self, source: Tensor, target: Tensor, steps: list[int]) -> Tensor:
        state, ends = self.model.encode(source), torch.tensor(steps).cumsum(0)
        parts = [part for part in target.tensor_split(ends, 1) if part.size(1)]
        return torch.cat([self.model.decode(part, state) for part in parts], 1)


def check_contract(
    config: Config,
    longest: tuple[int, int] = (TRAINED, TRAINED),
    build: Callable[[Shape], PositionScheme] | None = None,
) -> list[str]:
    """Raise `BrokenScheme` for the first rule that the scheme breaks, or return all rules' names.

    The model has the config's width, heads and layers, since a scheme's settings may rely on them.
    `build` makes a scheme to try in place of the config's.
    """
    sizes = min(longest[0], TRAINED), min(longest[1], TRAINED)
    classes = [scheme for _, scheme in scheme_classes(config.position)]
    key = (repr((config.position, config.model, sizes)), *classes)
    if build is not None or key not in _passed:
        _try_rules(config, sizes, build)
    if build is None:
        _passed.add(key)
    return list(RULES)


def _try_rules(
    config: Config, sizes: tuple[int, int], build: Callable[[Shape], PositionScheme] | None
) -> None:
    small = {
        "model.feed_forward": 8,
        "model.dropout": 0.0,
        # Whatever the run's own start, attention must have a large share in the output.
        "model.branch_init_gain": 1.0,
        "model.token_init": "normal",
        "model.token_init_std": None,
        "model.rescale_logits": False,
        "scaling.exponent": 0.5,
        "seed": 0,
    }
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        model = Transformer(with_overrides(config, small), _VOCABULARY, sizes)
        if build is not None:
            model.scheme = build(model.scheme.shape)
        trial = _Trial(model)
        sides = (trial.source, trial.target)
        lists = [[row[row > EOS].tolist() for row in side] for side in sides]
        model.scheme.learn_from_data(EncodedPairs(*map(Sequences.from_lists, lists)))
        _disturb(model.scheme)
        for name, (attempt, usual_cause) in RULES.items():
            model.eval()
            draws = torch.get_rng_state()
            try:
                attempt(trial)
            except Exception as error:
                if isinstance(error, _Difference) and _holds_in_float64(attempt, trial, draws):
                    continue
                raise BrokenScheme(
                    f"position={config.position['name']} breaks the rule '{name}': "
                    f"{_describe(error)}. The usual cause: {usual_cause}."
                ) from error


def _holds_in_float64(attempt: Callable[[_Trial], None], trial: _Trial, draws: Tensor) -> bool:
    """A state that feeds on itself, like the diagonal's centre, can magnify float32's rounding."""
    default = torch.get_default_dtype()
    try:
        trial = copy.deepcopy(trial)
        trial.model.double().eval()
        torch.set_default_dtype(torch.float64)
        torch.set_rng_state(draws)
        attempt(trial)
    except Exception:
        return False
    finally:
        torch.set_default_dtype(default)
    return True


def _disturb(scheme: torch.nn.Module) -> None:
    """A weight that starts at 0, or a table that starts flat, would hide a fault until trained.

    Signs stay, and no large weight grows, so a weight stays in the range where it makes sense.
    """
    for weight in scheme.parameters():
        if weight.is_floating_point():
            raised = torch.empty_like(weight).uniform_(0.05, 0.4).copysign(weight)
            lowered = weight * torch.empty_like(weight).uniform_(0.5, 1)
            weight.copy_(torch.where(weight.abs() < 0.1, raised, lowered))


def _sentences(*lengths: int) -> Tensor:
    """Random ids that end in EOS, padded on the right."""
    last = torch.tensor(lengths).clamp(min=1)[:, None] - 1
    ids = torch.randint(EOS + 1, _VOCABULARY, (len(lengths), int(last.max()) + 1))
    positions = torch.arange(ids.size(1))
    return ids.masked_fill(positions == last, EOS).masked_fill(positions > last, PAD)


def _compare(found: Tensor, expected: Tensor) -> None:
    if not (found.isfinite().all() and expected.isfinite().all()):
        raise _Mismatch("an output is NaN or infinite")
    if (difference := float((found - expected).abs().max())) > _TOLERANCE:
        raise _Difference(f"outputs differ by {difference:.2g}")


def _describe(error: Exception) -> str:
    """The finding, or the exception with the last line of the scheme's code that led to it."""
    if isinstance(error, _Mismatch):
        return str(error)
    libraries = (Path(__file__).parents[1], Path(torch.__file__).parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).parent == Path(__file__).parent / "positions"
        or not any(map(Path(frame.filename).is_relative_to, libraries))
    ]
    where = f" in {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{where} ({str(error).partition(chr(10))[0]})"
