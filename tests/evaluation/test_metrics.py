import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from poslab.evaluation.bootstrap import bleu_from_totals
from poslab.evaluation.metrics import moses, sentence_counts
from support import results_of

LINES = st.lists(st.sampled_from(["a", "b", "c", "d", "."]), max_size=8).map(" ".join)


@given(st.lists(st.tuples(LINES, LINES), min_size=1, max_size=5))
def test_bleu_from_counts_is_sacrebleus(pairs):
    hypotheses, references = map(list, zip(*pairs, strict=True))
    found = bleu_from_totals(sentence_counts(hypotheses, references, "de").sum(0))
    assert found == pytest.approx(sacrebleu.corpus_bleu(hypotheses, [references]).score)


def test_a_run_agrees_with_the_sacrebleu_command(trained):
    files = [trained / "sets/test.reference.txt", "-i", trained / "hypotheses/test.txt"]
    command = [sys.executable, "-m", "sacrebleu", *files, "-m", "bleu", "chrf", "-w", "6"]
    bleu, chrf = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    scores = results_of(trained)["test"]["test"]
    assert scores["bleu"] > 5
    assert [scores["bleu"], scores["chrf"]] == pytest.approx(
        [bleu["score"], chrf["score"]], abs=1e-6
    )
    assert [scores["bleu_signature"], scores["chrf_signature"]] == [
        bleu["signature"],
        chrf["signature"],
    ]


def test_score_gives_the_official_wmt22_figures(cli, real_data):
    files = [real_data / f"wmt22/system.{name}.de" for name in ("PROMT", "OpenNMT", "Online-B")]
    found = json.loads(
        cli("score", "--ref", real_data / "wmt22/reference.de", *files, "--json").out
    )
    assert [s["bleu"] for s in found] == pytest.approx([36.116655, 35.685104, 38.368524], abs=1e-6)
    assert [s["p_value"] for s in found[1:]] == pytest.approx([0.054, 0.001], abs=5e-4)


def test_tokenisation_reproduces_the_reference_that_papers_use(real_data):
    raw = gzip.decompress((real_data / "multi30k/test_2016_flickr.de.gz").read_bytes()).decode()
    published = (real_data / "multi30k-tokenized/test_2016_flickr.de").read_text("utf-8")
    assert [moses(line, "de") for line in raw.splitlines()] == published.splitlines()


def test_identical_outputs_do_not_differ(cli, trained):
    output = trained / "hypotheses/test.txt"
    found = json.loads(
        cli("score", "--ref", trained / "sets/test.reference.txt", output, output, "--json").out
    )
    assert (found[1]["p_value"], found[1]["difference"]) == (1, 0)


def test_chinese_gets_its_own_tokeniser(cli):
    Path("reference.txt").write_text("我们今天去公园散步。\n", "utf-8")
    Path("output.txt").write_text("我们今天去商店散步。\n", "utf-8")
    (found,) = json.loads(cli("score", "--ref", "reference.txt", "output.txt", "--json").out)
    assert "tok:zh" in found["bleu_signature"]
    assert found["bleu"] > 40
