"""draw and view, from the command line, on each format."""

import http.client
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import netfmt
from netfmt.model.text import printable
from tests.support.frameworks import ROOT
from tests.support.report_models import HOSTILE, hostile, looped, residual

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz: install it from graphviz.org")


def texts_in(svg):
    return [element.text for element in ElementTree.parse(svg).findall(".//{*}text")]


@pytest.mark.parametrize(("name", "arrow"), [("g.dot", " -> "), ("g.mmd", " --> ")])
def test_draw_text(cli, model_file, name, arrow):
    assert cli("draw", model_file, "-o", name).status == 0
    text = Path(name).read_text(encoding="utf-8")
    assert ", 6, 24, 24)" in text and text.count(arrow) >= 11


@needs_graphviz
def test_draw_pictures(cli, model_file):
    assert cli("draw", model_file, "-o", "g.svg").status == cli("draw", model_file, "-o", "g.PNG").status == 0
    assert ", 16, 8, 8)" in "".join(texts_in("g.svg")) and Path("g.PNG").read_bytes().startswith(b"\x89PNG")


def test_draw_refusals(cli, monkeypatch):
    cli("draw", "lenet.nnp", "-o", "g.jpg").assert_refused(".dot .mmd .svg .png")
    netfmt.save("w.npz", netfmt.Model(parameters={"w": [1.0]}))
    cli("draw", "w.npz").assert_refused("no network")
    monkeypatch.setenv("PATH", "")
    cli("draw", "lenet.nnp", "-o", "g.svg").assert_refused("Graphviz")
    assert not Path("g.svg").exists()


def test_a_loop_is_drawn_once(cli):
    netfmt.save("looped.nnp", looped())
    dot = cli("draw", "looped.nnp", "--json").data["dot"]
    assert (dot.count("<b>Affine"), dot.count("5 times"), dot.count("dir=back")) == (1, 1, 1)


def test_a_large_network_is_folded_and_loses_no_layer(cli):
    netfmt.save("deep.nnp", residual(60))
    titles = re.findall("<b>(.*?)</b>", cli("draw", "deep.nnp").out)
    sizes = [int(title.split()[0]) if title.endswith("layers") else title.count("+") + 1 for title in titles]
    assert len(titles) <= 36 and sum(sizes) == 2 + 300
    assert cli("draw", "deep.nnp", "--all").out.count("<b>") == 2 + 300


def test_names_stay_text_in_mermaid(cli):
    label = netfmt.report.draw(hostile(), "g.mmd").splitlines()[1].split('"')[1].split("<br>")[0]
    assert not set("<>[&\\") & set(label)
    assert re.sub(r"#(\d+);", lambda match: chr(int(match[1])), label) == printable(HOSTILE)


@needs_graphviz
def test_names_stay_text_in_pictures(cli):
    netfmt.report.draw(hostile(), "g.svg")
    assert printable(HOSTILE) in texts_in("g.svg")


def fetch(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", path)
    response = connection.getresponse()
    return response.status, response.read()


def test_view_serves_the_model_and_nothing_beside_it(cli, model_file):
    pytest.importorskip("netron")
    Path("private.txt").write_text("private")
    argv = [sys.executable, "-m", "netfmt", "view", model_file, "--no-browser"]
    with subprocess.Popen(argv, env={**os.environ, "PYTHONPATH": str(ROOT)}, stdout=subprocess.PIPE) as server:
        try:
            port = int(re.search(rb"http://127\.0\.0\.1:(\d+)", server.stdout.readline())[1])
            assert f'content="/data/{model_file}"'.encode() in fetch(port, "/")[1]
            for name in [model_file, "lenet-0000.params"] if "symbol" in model_file else [model_file]:
                assert fetch(port, f"/data/{name}") == (200, Path(name).read_bytes())
            assert fetch(port, "/data/private.txt")[0] == 404
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


def test_view_refusals(cli, monkeypatch):
    pytest.importorskip("netron")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cli("view", "lenet.nnp", "--no-browser", "--port", taken.getsockname()[1]).assert_refused("in use")
    monkeypatch.setitem(sys.modules, "netron", None)
    cli("view", "lenet.nnp").assert_refused("netfmt[view]")
