import copy

import pytest
import torch
from torch.testing import assert_close

from poslab.optim import Muon, peak_rate, rate_factor
from support import SCHEMES, config_of, learner_of


def steps(learner, count):
    for _ in range(count):
        learner.step()
    return learner


def test_arms_of_one_seed_see_the_same_batches_and_dropout():
    def seen(*settings):
        learner, inputs = learner_of(*settings), []
        learner.model.register_forward_pre_hook(
            lambda _, batch: inputs.append([x.tolist() for x in batch])
        )
        steps(learner, 20)
        assert learner.progress.epoch > 0
        return inputs, learner.model.dropout(torch.ones(99)).tolist()

    first = seen()
    for arm in ("learned", "sinusoidal_unscaled", "learned_unscaled", "shape"):
        assert seen(f"experiment={arm}") == first
    assert seen("seed=2")[0] != first[0]


def test_accumulation_gives_the_gradient_of_the_whole_step():
    def gradients(tokens):
        learner = learner_of("model.dropout=0", f"train.micro_batch_tokens={tokens}")
        passes = []
        learner.model.register_forward_pre_hook(lambda _, batch: passes.append(batch[1].numel()))
        learner._update = lambda: None
        learner.step()
        assert max(passes) <= tokens
        return len(passes), [parameter.grad for parameter in learner.model.parameters()]

    (one, whole), (several, parts) = gradients(4096), gradients(70)
    assert one == 1 < 4 < several
    assert_close(parts, whole, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize(
    ("arm", "precision"),
    [
        *((f"position={scheme}", "float32") for scheme in SCHEMES),
        ("experiment=shape", "bfloat16"),
        ("recipe=fast", "bfloat16"),
    ],
)
def test_a_restored_learner_goes_on_bit_for_bit(arm, precision):
    settings = (arm, f"train.precision={precision}", "train.batch_tokens=1500")
    whole, resumed = steps(learner_of(*settings), 3), learner_of(*settings)
    resumed.restore(copy.deepcopy(whole.snapshot()))
    (expected, progress), (found, same) = (steps(each, 4).snapshot() for each in (whole, resumed))
    assert progress == same
    assert_close(found, expected, atol=0, rtol=0)


def test_averaging_takes_the_mean_of_the_last_checkpoints():
    learner, kept = learner_of("train.average_last=3", "train.average_every=4"), []
    for _ in range(3):
        kept.append(steps(learner, 4).model.embedding.weight.detach().clone())
    learner.adopt_average()
    assert_close(learner.model.embedding.weight.detach(), torch.stack(kept).mean(0))


def test_a_larger_budget_averages_only_its_own_last_steps():
    settings = ("train.average_last=2", "train.average_every=2")
    short, long = steps(learner_of(*settings), 10), learner_of(*settings, "train.max_steps=14")
    long.restore(copy.deepcopy(short.snapshot()))
    kept = [steps(long, 2).model.embedding.weight.detach().clone() for _ in range(2)]
    long.adopt_average()
    assert_close(long.model.embedding.weight.detach(), torch.stack(kept).mean(0))


@pytest.mark.parametrize("step", [1, 100, 4000, 4001, 100_000])
def test_the_papers_learning_rate(step):
    config = config_of("experiment=paper_row_e")
    expected = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
    assert peak_rate(config) * rate_factor(config, step) == pytest.approx(expected)


def test_the_linear_schedule():
    config = config_of("optim.schedule=linear", "train.max_steps=7", "optim.warmup_steps=4")
    rates = [rate_factor(config, step) for step in range(1, 8)]
    assert rates == [0.25, 0.5, 0.75, 1, 0.75, 0.5, 0.25]


def test_muon_matches_torchs():
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(*shape)) for shape in [(24, 8), (24, 8), (8, 16)]]
    theirs = copy.deepcopy(ours)
    optimisers = (
        Muon(ours, torch.tensor(0.1), 0.2, torch.float32),
        torch.optim.Muon(theirs, 0.1, 0.2),
    )
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert_close(ours, theirs, atol=0.01, rtol=0)  # torch's works in bf16


def test_word_order_matters_on_the_built_in_corpus():
    def loss(position):
        sizes = [
            "model.d_model=32",
            "model.heads=2",
            "model.dropout=0",
            "data.builtin.train_pairs=4000",
        ]
        # With a higher rate and no warm-up, rounding decides whether sinusoids learn.
        schedule = ["train.max_steps=600", "optim.lr=0.006", "optim.warmup_steps=100"]
        learner = learner_of(f"position={position}", *sizes, *schedule)
        steps(learner, 550).clear_pending()
        return steps(learner, 50).pending_losses()[1]

    assert loss("sinusoidal") < 0.9 * loss("none")
