"""No wrong scheme gives a number: not a faulty one, and not one that was edited after training."""

import json
import sys
from pathlib import Path

import pytest
import torch

import poslab
from model import faulty_schemes as faulty
from poslab.model.contract import RULES, check_contract
from poslab.model.positions.loading import scheme_code
from support import SCHEMES, TINY, config_of

QUICK = [*TINY, "train.max_steps=2", "eval.diagnostics=false", "eval.beam=1"]
FAULTS = {
    faulty.RopeByLength: "cached decoding equals full decoding.*arange",
    faulty.SeesNextToken: "no future token leaks",
    faulty.SeesNextTokenInTraining: "no future token leaks",
    faulty.StartsAtZero: "cached decoding",
    faulty.StartsFlat: "cached decoding",
    faulty.GatedAtZero: "no future token leaks",
    faulty.CountsPadding: "padding and batch change nothing",
    faulty.StateOnSelf: "state follows its hypothesis.*attention.state",
    faulty.ShortTable: r"long inputs work': IndexError in .*faulty_schemes.py, line \d+",
    faulty.ReachTooShort: "keys that are declared hidden",
    faulty.SpanTooShort: "keys that are declared hidden",
    faulty.RandomInEvaluation: "the same input gives the same",
    faulty.RootOfZero: "gradients are finite",
}


@pytest.mark.parametrize("scheme", FAULTS, ids=lambda scheme: scheme.__name__)
def test_a_fault_is_named(scheme):
    with pytest.raises(poslab.PoslabError, match=f"breaks the rule '{FAULTS[scheme]}"):
        check_contract(config_of(), build=scheme)


@pytest.mark.parametrize("name", SCHEMES)
def test_our_schemes_pass_and_leave_the_random_state_alone(name):
    before = torch.get_rng_state()
    assert len(check_contract(config_of(f"position={name}"))) == len(RULES)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(("follow", "window"), [(0.5, 6), (1, 6), (1, 12), (1, 24)])
def test_rounding_that_a_state_magnifies_is_no_fault(follow, window):
    settings = f"position.follow={follow}", f"position.cross_window={window}"
    assert check_contract(config_of("position=diagonal", "model=small", *settings))
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize("longest", [(2, 2), (3, 40), (40, 2)])
def test_a_small_table_and_short_data_pass(longest):
    size = f"position.max_positions={max(longest)}"
    assert check_contract(config_of("position=learned", size), longest)


def test_check_scheme_takes_a_name_or_a_class():
    assert "long inputs work" in poslab.check_scheme("rope", {"position.scaling": "yarn"})
    with pytest.raises(poslab.PoslabError, match="position=RopeByLength breaks"):
        poslab.check_scheme(faulty.RopeByLength, {"position.base": 100})
    with pytest.raises(poslab.PoslabError, match="name, its YAML file or its class, not int"):
        poslab.check_scheme(3)


def test_the_commands_refuse_a_faulty_scheme(cli):
    Path("bad.yaml").write_text("name: bad\n_target_: model.faulty_schemes.RopeByLength\n")
    checked = cli("check", "position=rope,bad.yaml")
    assert checked.code == 1
    assert "rope-sqrt_d keeps all" in checked.out
    assert "position=bad breaks the rule 'cached" in checked.out
    trained = cli("train", *QUICK, "position=bad.yaml", "run_dir=run")
    assert (trained.code, "breaks the rule" in trained.err) == (1, True)
    assert not Path("run").exists()


SCHEME = """
from edited_helper import SLOPE
from poslab.model.positions import PositionScheme

class Edited(PositionScheme):
    def bias(self, queries, query_positions, key_positions, site):
        return -SLOPE * (key_positions - query_positions[:, None]).abs()
"""


@pytest.fixture
def edit(monkeypatch):
    """Save the scheme's two files, and forget the loaded ones as a new process would."""

    def forget():
        for name in ("edited", "edited_helper"):
            sys.modules.pop(name, None)

    def save(scheme=SCHEME, helper="SLOPE = 0.5\n"):
        Path("edited.py").write_text(scheme)
        Path("edited_helper.py").write_text(helper)
        monkeypatch.syspath_prepend(Path.cwd())
        forget()
        return scheme_code({"_target_": "edited.Edited"})

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("edited.yaml").write_text("name: edited\n_target_: edited.Edited\n")
    yield save
    forget()


def test_the_mark_follows_code_and_helpers_but_not_comments(edit):
    first = edit()
    assert edit(SCHEME.replace(".abs()", ".abs( )  # why")) == first
    assert edit(SCHEME.replace("-SLOPE", "SLOPE")) != first
    assert edit(helper="SLOPE = 0.25\n") != first


def test_a_class_without_a_file_has_a_mark(monkeypatch):
    def define(slope):
        notebook = type(sys)("notebook")
        monkeypatch.setitem(sys.modules, "notebook", notebook)
        exec(
            SCHEME.replace("from edited_helper import SLOPE", "").replace("SLOPE", slope),
            vars(notebook),
        )
        return scheme_code({"_target_": "notebook.Edited"})

    assert define("0.5") == define("0.5") != define("0.25")


def test_an_edited_scheme_is_refused_until_its_mark_is_deleted(cli, edit):
    def train(seed):
        return cli("train", *QUICK, "position=edited.yaml", f"seed={seed}", f"run_dir=s/{seed}")

    edit()
    assert train(1).code == 0
    edited = SCHEME.replace("-SLOPE", "-1 * SLOPE")
    edit(edited)
    for refused in (train(1), cli("evaluate", "s/1"), cli("translate", "s/1", stdin=b"a\n")):
        assert (refused.code, "edited.Edited has changed" in refused.err) == (1, True)
    assert train(2).code == 0
    with pytest.raises(poslab.PoslabError, match=r"different code for edited\.Edited"):
        poslab.compare("s")

    assert f"delete {Path('s/1/scheme.json')}" in refused.err
    Path("s/1/scheme.json").unlink()
    assert cli("translate", "s/1", stdin=b"a\n").code == 0

    for seed in (1, 2):  # as format 2 stored a user's scheme, before and after an edit
        stored = {"format_version": 2, "code": {"edited.Edited": f"{seed:012}"}}
        Path(f"s/{seed}/scheme.json").write_text(json.dumps(stored))
    assert cli("translate", "s/1", stdin=b"a\n").code == 0
    with pytest.raises(poslab.PoslabError, match=r"different code for edited\.Edited"):
        poslab.compare("s")
