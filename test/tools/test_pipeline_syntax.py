from contextlib import suppress
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardfold import ShardfoldError
from shardfold.passes.pipeline.declaration import option
from shardfold.passes.pipeline.options import configure
from shardfold.passes.pipeline.syntax import Element, parse_options, parse_pipeline


@dataclass(frozen=True)
class Sample:
    is_on: bool = option(False, "")
    count: int | None = option(None, "")
    mode: str = option("fast", "", ("fast", "slow"))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("", {}),
        ('a=b  c="d e" flag', {"a": "b", "c": "d e", "flag": None}),
        ("{a='}' b={c=1 d=2}}", {"a": "}", "b": "c=1 d=2"}),
        ("mesh=data=8,model=4 empty=", {"mesh": "data=8,model=4", "empty": ""}),
        ("lists={1},{2}", {"lists": "{1},{2}"}),
    ],
)
def test_options(text, options):
    assert parse_options(text) == options


def test_options_take_their_declared_types():
    assert configure(Sample, parse_options("is-on count=3 mode=slow"), "it") == Sample(True, 3, "slow")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("is-on=maybe", "takes true or false, not 'maybe'"),
        ("count=many", "takes an integer"),
        ("count", "needs a value"),
        ("mode=odd", "one of fast, slow"),
        ("cuont=1", "did you mean 'count'"),
        ("z=1", "its options are: is-on, count, mode"),
        ('mode="fast', 'missing closing "'),
        ("mode={fast", "missing closing '}'"),
        ("mode=fast}", "unmatched '}'"),
    ],
)
def test_bad_options(text, message):
    with pytest.raises(ShardfoldError, match=message):
        configure(Sample, parse_options(text), "it")


def test_nested_pipeline():
    assert parse_pipeline(" m ( a{x=(,)} ,\n f(b, c), g(), d ) ") == [
        Element("a", "x=(,)", ("m",)),
        Element("b", "", ("m", "f")),
        Element("c", "", ("m", "f")),
        Element("d", "", ("m",)),
    ]


@pytest.mark.parametrize("text", ["m(a", "a)", "a,,b", "a,", ",a", "a b", "(a)", "{x}", "a{x", "a{x}(b)", "m(a)b"])
def test_bad_pipelines(text):
    with pytest.raises(ShardfoldError):
        parse_pipeline(text)


names = st.text("abc.-", min_size=1, max_size=4)
values = st.text("ab =,(){}'\n", max_size=8)
noise = st.text("ab1 =,(){}'\"\n\\é", max_size=16)


def spell(options):
    return " ".join(f'{name}="{value}"' for name, value in options.items())


@given(st.dictionaries(names, values))
def test_quoted_values_survive(options):
    assert parse_options(spell(options)) == options


@given(st.lists(st.builds(Element, names, st.dictionaries(names, values).map(spell), st.lists(names).map(tuple))))
def test_pipelines_survive_printing(elements):
    assert parse_pipeline(",".join(map(str, elements))) == elements


@given(noise)
def test_noise_is_refused_or_read_stably(text):
    with suppress(ShardfoldError):
        assert isinstance(configure(Sample, parse_options(text), "it"), Sample)
    try:
        elements = parse_pipeline(text)
    except ShardfoldError:
        return
    assert parse_pipeline(",".join(map(str, elements))) == elements
