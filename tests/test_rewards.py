import subprocess
import sys

import pytest

from cas_dist.rewards import exact_match, token_f1


@pytest.mark.parametrize(
    ("answer", "golds", "matches"),
    [
        ("The  Eiffel Tower!", ["eiffel tower"], True),
        ("1,000", ["7", "1000"], True),
        ("theatre", ["atre"], False),
        ("Paris, France", ["Paris"], False),
        ("", ["The The"], False),
        ("a", ["The The", "*"], False),
        ("?", ["*"], False),
        (" * ", ["*"], True),
        ("The The", ["The The"], True),
    ],
)
def test_exact_match(answer, golds, matches):
    assert exact_match(answer, golds) == matches


def test_f1_takes_the_best_gold_answer():
    assert token_f1("new york city", ["York", "New York"]) == pytest.approx(0.8)
    assert token_f1("", ["the"]) == 0


def test_the_libraries_and_the_driver_import_without_torch():
    modules = "cas_dist.rewards, cas_dist.conformal, cas_dist.driver"
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"],
        check=True,
    )
