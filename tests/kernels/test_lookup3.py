import numpy as np
import pytest
from numcodecs.jenkins import jenkins_lookup3

from reshape_store.kernels.lookup3 import checksum, checksums


@pytest.mark.parametrize("length", [1, 4, 11, 12, 13, 24, 25, 95, 96, 300_000])
def test_one_text_agrees_with_numcodecs(length):
    data = np.random.default_rng(length).bytes(length)
    assert checksum(data) == jenkins_lookup3(data)


@pytest.mark.parametrize("length", [4, 12, 13, 36, 95])
@pytest.mark.parametrize("shared", [0, 3, 7, 100])
def test_many_texts_agree_with_numcodecs(length, shared):
    texts = np.random.default_rng(0).integers(256, size=(9, -(-length // 4) * 4), dtype=np.uint8)
    texts[:, : 4 * shared], texts[:, length:] = texts[0, : 4 * shared], 0
    words = [int(each[0]) if at < shared else each for at, each in enumerate(texts.view("<u4").T)]
    assert checksums(words, length, 9).tolist() == [
        jenkins_lookup3(each[:length].tobytes()) for each in texts
    ]
