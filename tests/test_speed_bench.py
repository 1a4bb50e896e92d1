"""How bench/speed.py measures and judges. The benchmark itself needs its peers installed."""

import sys

import pytest

if sys.platform != "linux":
    pytest.skip("The benchmark reads /proc.", allow_module_level=True)

from peers.markdown import versus
from peers.processes import Failed, Side, measure, race


def side(code, folder, **settings):
    return Side([sys.executable, "-S", "-c", code], folder, **settings)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("""print('@@{"done": 9}')""", "done is 9, and should be 10"),
        ("pass", "done is None"),
        ("raise SystemExit('no key')", "exited 1:\nno key"),
    ],
)
def test_a_side_that_does_other_work_fails_the_benchmark(tmp_path, code, cause):
    with pytest.raises(Failed, match=cause):
        measure("peer", side(code, tmp_path, expected={"done": 10}), None)


def test_sides_take_turns_and_a_slow_one_runs_once(tmp_path):
    def noting(name, **settings):
        return side(f"open('order', 'a').write('{name}')", tmp_path, **settings)

    race({"a": noting("a"), "slow": noting("s", once=True), "b": noting("b")}, 2, None)

    assert (tmp_path / "order").read_text() == "asbab"


def test_a_goal_is_judged_before_rounding():
    assert versus("run", 1, "peer", 2, "s", 2)[3:] == ("2.00x", "2x", "yes")
    assert versus("run", 1, "peer", 1.999, "s", 2)[3:] == ("2.00x", "2x", "no")
