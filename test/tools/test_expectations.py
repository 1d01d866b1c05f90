import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardfold.dialect.diagnostics import Diagnostic, Place, ShardfoldError
from shardfold.tools.opt.expectations import mismatches, parse_expectations


def complaints(text, *messages, line=1, file="f"):
    diagnostics = [Diagnostic("error", message, Place(file, line, 1)) for message in messages]
    return [complaint.message for complaint in mismatches(parse_expectations(text, "f"), diagnostics)]


def test_above_and_below_skip_other_designators():
    comments = [f"// expected-error @{target} {{{{x}}}}" for target in ("above", "below", "above", "below", "+3")]
    expectations = parse_expectations("\r\n".join(["op", *comments, "op"]), "f", first_line=11)
    assert [expected.line for expected in expectations] == [11, 17, 11, 17, 19]


def test_only_the_inner_braces_of_the_re_form_are_regular():
    assert not complaints("// expected-error-re {{a.b {{[0-9]+|none}}!}}", "got a.b 12!")
    assert complaints("// expected-error-re {{a.b {{[0-9]+|none}}!}}", "got axb 12!")
    assert complaints("// expected-error {{a.b}}", "axb")


def test_a_repeated_expectation_needs_a_diagnostic_each():
    text = "op\n// expected-error @above {{x}}\n// expected-error @above {{x}}"
    assert complaints(text, "x") == ['expected error "x" was not produced']
    assert complaints(text, "x", "x") == []


def test_the_same_line_of_another_file_does_not_match():
    assert "unexpected error: x" in complaints("// expected-error {{x}}", "x", file="model.py")


@pytest.mark.parametrize("text", ["{{ {{(}} }}", "{{ {{a }}"])
def test_bad_regex_is_reported_at_its_comment(text):
    with pytest.raises(ShardfoldError, match=r"f:2:4: error: .*regex"):
        parse_expectations(f"\n// expected-error-re {text}", "f")


@given(
    st.sampled_from(["", "-re"]),
    st.sampled_from(["", "@+1", "@-7", "@above", "@below", "@unknown"]),
    st.lists(st.sampled_from(["{{", "}}", "(", ")", "*", "\\", "a", "{9}", "é", "[:digit:]", "]"])).map("".join),
)
def test_any_expectation_is_refused_or_missed_when_nothing_is_reported(form, target, text):
    try:
        missed = complaints(f"// expected-error{form} {target} {{{{{text}}}}}")
    except ShardfoldError:
        assert form == "-re"
    else:
        assert missed == [f'expected error "{text}" was not produced']
