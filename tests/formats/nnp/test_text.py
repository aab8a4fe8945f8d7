"""The quick text reader and writer agree with protobuf's own."""

import pytest
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st

import netfmt
from netfmt.formats.nnp import text_reader
from netfmt.formats.nnp.text_writer import text_of
from netfmt.schema import messages as pb
from netfmt.schema.fields import is_repeated
from tests.support.nnp_samples import DATA, adder, loaded, saved, zipped


def values(field):
    return {
        field.TYPE_STRING: st.text(max_size=6),
        field.TYPE_BOOL: st.booleans(),
        field.TYPE_FLOAT: st.floats(width=32, allow_nan=False),
        field.TYPE_DOUBLE: st.floats(allow_nan=False),
        field.TYPE_INT64: st.integers(-(2**63), 2**63 - 1),
        field.TYPE_UINT32: st.integers(0, 2**32 - 1),
    }[field.type]


def fill(message, draw):
    fields = message.DESCRIPTOR.fields
    for field in draw(st.lists(st.sampled_from(list(fields)), min_size=1, max_size=4)) if fields else ():
        held = getattr(message, field.name)
        if field.message_type is None and is_repeated(field):
            held.append(draw(values(field)))
        elif field.message_type is None:
            setattr(message, field.name, draw(values(field)))
        elif field.message_type.GetOptions().map_entry:
            fill(held[draw(st.text(max_size=3))], draw)
        else:
            fill(held.add() if is_repeated(field) else held, draw)
    return message


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.data())
def test_any_message_goes_both_ways(data):
    message = fill(pb.NNablaProtoBuf(), data.draw)
    fill(message.network.add().function.add(), data.draw)
    assert text_format.Parse(text_of(message), pb.NNablaProtoBuf()) == message
    for text in (text_of(message), text_format.MessageToString(message, as_utf8=True).encode()):
        assert text_reader.parse_text(text, "text") == (message, [])


@pytest.mark.parametrize("name", ["release-1.14.0.nntxt", "state-inline.nntxt"])
def test_nnablas_text_takes_the_quick_way_and_is_written_back_the_same(name, monkeypatch):
    monkeypatch.delattr(text_reader, "_parse_with_library")
    text = (DATA / name).read_bytes()
    assert text_of(text_reader.parse_text(text, name)[0]) == text


@pytest.mark.parametrize("value", ["nan", "-inf", "1e-05", "1e39", "010", ".5", "1.f", "5", "-0.0", "3.4028235e+38"])
def test_floats_are_read_as_the_library_reads_them(value):
    text = f"parameter {{\n  data: {value}\n}}\n"
    try:
        expected = text_format.Parse(text, pb.NNablaProtoBuf()).SerializeToString()
    except text_format.ParseError:
        with pytest.raises(netfmt.FormatError, match="line 2"):
            text_reader.parse_text(text.encode(), "text")
    else:
        assert text_reader.parse_text(text.encode(), "text")[0].SerializeToString() == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"batch_size: 1", b"batch_size: one", "syntax error on line 3: .*one"),
        (b"batch_size: 1", b"batch_size 1", "syntax error on line 3"),
        (b'name: "net"', b'name: "net', "syntax error on line 2"),
        (b'name: "net"', 'name: "日本"'.encode("cp932"), "line 2 is not UTF-8"),
        (b"}\nexecutor", b"}\n}\nexecutor", r"syntax error on line \d\d"),
    ],
)
def test_a_syntax_error_gives_its_member_and_line(old, new, message):
    text = saved(adder(), ".nntxt").replace(old, new, 1)
    with pytest.raises(netfmt.FormatError, match=rf"network\.nntxt: .*{message}"):
        loaded(zipped({"network.nntxt": text}))
