import pytest
import torch

import poslab
from support import SCHEMES, TINY, learner_of, results_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 5e-3)])
def test_the_gpu_gives_the_cpus_losses(scheme, precision, tolerance):
    def losses(*settings):
        learner = learner_of(f"position={scheme}", "model.dropout=0", *settings)
        for _ in range(4):
            learner.step()
        return learner.pending_losses()

    found = losses("train.device=cuda", f"train.precision={precision}")
    assert found == pytest.approx(losses(), rel=tolerance)


@pytest.mark.parametrize("arm", [*(f"position={scheme}" for scheme in SCHEMES), "recipe=fast"])
def test_a_step_never_waits_for_the_gpu(arm):
    learner = learner_of(arm, "train.device=cuda", "train.precision=auto")
    learner.step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        learner.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert learner.progress.step == 2


def test_a_whole_run_opens_on_the_cpu(cli):
    assert cli("train", *TINY, "train.device=auto", "train.precision=auto", "run_dir=run").code == 0
    assert results_of("run")["hardware"]["device"] != "cpu"
    assert len(poslab.load_run("run", {"train.device": "cpu"}).translate(["The dog sleeps."])) == 1
