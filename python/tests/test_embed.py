"""`embed` and `rerank`, against what sentence-transformers gave for the fixtures."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import brainfloat
from conftest import ROOT

FOLDER = ROOT / "tests/fixtures/sentences"
INPUTS = json.loads((FOLDER / "inputs.json").read_text())


def test_vectors_and_scores_are_those_of_sentence_transformers():
    model = brainfloat.load_model(FOLDER / "gemma", dtype="f32")
    vectors = model.embed(INPUTS["texts"], prompt_name="query", truncate=True)
    wanted = load_file(FOLDER / "gemma/expected.safetensors")["query"]
    np.testing.assert_allclose(vectors, wanted, atol=1e-4)
    assert model.embedding_size == 18

    ranker = brainfloat.load_model(FOLDER / "rank_bert", dtype="f32")
    scores = ranker.rerank(INPUTS["query"], INPUTS["texts"], truncate=True)
    wanted = load_file(FOLDER / "rank_bert/expected.safetensors")["scores"]
    np.testing.assert_allclose(scores, wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("texts", "cause"), [(INPUTS["texts"], r"texts\[3\].*truncate"), ("one", "a list of texts")]
)
def test_what_cannot_be_embedded_is_named(texts, cause):
    with pytest.raises(brainfloat.Error, match=cause):
        brainfloat.load_model(FOLDER / "bert").embed(texts)
