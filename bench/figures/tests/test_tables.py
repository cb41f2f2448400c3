import pytest

from bench.figures.results import Results
from bench.figures.tables import PAGES, filled


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_tables_are_those_of_the_stored_results(page):
    text = page.read_text()
    assert "<!-- table: " in text
    assert filled(text, Results()) == text, "run python -m bench.figures"


def test_a_run_replaces_only_what_it_measured():
    results = Results()
    results.native = {"f/a": {"us": 1.0}, "f/b": {"us": 2.0}, "g/b": {"us": 30.0, "of_copy": 0.5}}
    run = {"run_type": "iteration", "time_unit": "ms", "real_time": 1.5}
    entries = [run | {"name": "f/a/iterations:1/manual_time", "label": "simt"}, run | {"name": "f/b", "skipped": True}]
    results.update({"benchmarks": entries})
    assert filled("<!-- table: calls f g -->old<!-- end -->", results).splitlines()[2:6] == [
        "| case | `f`, us | note | `g`, us | share of copy |",
        "| --- | --: | --: | --: | --: |",
        "| `a` | 1,500 | simt |  |  |",
        "| `b` | 2.00 |  | 30.0 | 50% |",
    ]


def test_a_run_in_which_a_peer_has_no_time_is_refused():
    with pytest.raises(ValueError, match="no time in x"):
        Results().update([{"name": "x", "problems": {"spconv": "no spconv"}}])
