"""BLEU and chrF from sacreBLEU, on detokenised text."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from poslab.errors import PoslabError


def bleu_metric(language: str | None) -> BLEU:
    """sacreBLEU's default, with the tokeniser that it prescribes for the target language."""
    code = _base_code(language or "")
    try:
        return BLEU(trg_lang=code)
    except RuntimeError:
        raise PoslabError(
            f"BLEU for '{code}' needs its own tokeniser: pip install 'sacrebleu[{code}]'"
        ) from None


def script_language(references: Sequence[str]) -> str | None:
    """Chinese, Japanese or Korean, if the script says so. Each needs its own tokeniser."""
    letters = "".join(filter(str.isalpha, "".join(references[:1000])))
    han, kana, hangul = (
        len(re.findall(f"[{block}]", letters))
        for block in ("\u4e00-\u9fff", "\u3040-\u30ff", "\uac00-\ud7a3")
    )
    if 3 * (han + kana + hangul) <= len(letters):
        return None
    return "ko" if hangul > han + kana else "ja" if 10 * kana > han else "zh"


def score_corpus(
    hypotheses: Sequence[str], references: Sequence[str], language: str | None
) -> dict[str, Any]:
    """Corpus scores with their signatures."""
    assert len(hypotheses) == len(references)
    bleu, chrf = bleu_metric(language), CHRF()
    result = bleu.corpus_score(hypotheses, [references])
    scores = {
        "bleu": result.score,
        "chrf": chrf.corpus_score(hypotheses, [references]).score,
        "length_ratio": result.ratio,
        "sentences": len(references),
        "bleu_signature": str(bleu.get_signature()),
        "chrf_signature": str(chrf.get_signature()),
    }
    if language and bleu.tokenizer_signature == "13a":  # Moses cannot split the others
        scores["bleu_tokenized_lowercase"] = tokenized_bleu(hypotheses, references, language)
    return scores


def tokenized_bleu(hypotheses: Sequence[str], references: Sequence[str], language: str) -> float:
    """Lowercased, Moses-tokenised BLEU, as many papers report. Not comparable with sacreBLEU."""
    output, truth = ([moses(line, language) for line in side] for side in (hypotheses, references))
    return BLEU(tokenize="none", force=True).corpus_score(output, [truth]).score


def moses(line: str, language: str) -> str:
    """Lowercase, normalise punctuation and tokenise."""
    normaliser, tokeniser = _moses_tools(_base_code(language))
    return tokeniser.tokenize(normaliser.normalize(line.lower()), return_str=True)


def sentence_counts(
    hypotheses: Sequence[str], references: Sequence[str], language: str | None
) -> np.ndarray:
    """BLEU's sufficient statistics [sentences, 10], as `poslab.evaluation.bootstrap` takes them."""
    bleu = bleu_metric(language)
    pairs = zip(hypotheses, references, strict=True)
    scored = (bleu.corpus_score([hypothesis], [[reference]]) for hypothesis, reference in pairs)
    return np.array([[s.sys_len, s.ref_len, *s.counts, *s.totals] for s in scored], np.int32)


def _base_code(language: str) -> str:
    code = language.lower().replace("_", "-").partition("-")[0]
    return {"zho": "zh", "cmn": "zh", "jpn": "ja", "kor": "ko"}.get(code, code)


@lru_cache
def _moses_tools(code: str) -> tuple[Any, Any]:
    from sacremoses import MosesPunctNormalizer, MosesTokenizer

    return MosesPunctNormalizer(code), MosesTokenizer(code)
