"""A fleet of models: options for each, resuming, the report, pools, and what a crash or a signal costs."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import onnx
import pytest

import netfmt
from tests.support.s3 import bucket, s3_server  # noqa: F401

# Python imports this as it starts, so it reaches the processes that convert. A model's name says what befalls it.
MISHAPS = """
import os, signal, sys, time
if "isolation" in " ".join(sys.orig_argv):
    from netfmt.conversion import single

    def publish(staged, target, publish=single.publish):
        if "crash" in target.name:
            os.kill(os.getpid(), signal.SIGKILL)
        if "slow" in target.name:
            open(f"waiting-{os.getpid()}", "w").close()
            time.sleep(60)
        if "killer" in target.name:
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(60)
        return publish(staged, target)

    single.publish = publish
"""


def fleet(*names):
    for name in names:
        Path("models", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy("lenet.nnp", Path("models", name))


@pytest.fixture
def mishaps(folder, monkeypatch):
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text(MISHAPS)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(folder / "site"), *sys.path]))


def convert(**keywords):
    outcomes = netfmt.convert_folder("models", "out", "onnx", **{"jobs": 1, "check": False, **keywords})
    return {outcome.source.name: outcome for outcome in outcomes}


def left_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_later_tables_win_and_a_second_run_does_only_what_has_changed(folder):
    fleet("a.nnp", "b.nnp", "ssd/c.nnp", "d.nnp", "e.nnp")
    Path("models/broken.nnp").write_text("<html>")
    Path("fleet.toml").write_text('["*"]\nbatch_size = 2\n\n["*ssd*"]\nbatch_size = 5\n', encoding="utf-8-sig")
    first = convert(options="fleet.toml")
    assert [first[name].conversion.inputs[0].shape[0] for name in ("a.nnp", "c.nnp")] == [2, 5]
    fleet("broken.nnp")
    os.utime("models/b.nnp", ns=(0, 0))
    os.remove("out/d.onnx")
    second = convert(options={"*": {"batch_size": 2}, "c.*": {"batch_size": 6}})
    assert [name for name, outcome in second.items() if outcome.skipped] == ["a.nnp", "e.nnp"]
    assert second["a.nnp"].conversion == first["a.nnp"].conversion
    assert json.loads(Path("out/netfmt-report.json").read_text())["converted"] == 6


def test_new_weights_beside_a_symbol_are_a_change(folder):
    Path("models").mkdir()
    netfmt.save("models/net-symbol.json", netfmt.load("lenet.nnp"))
    assert [convert()["net-symbol.json"].skipped for _ in range(2)] == [False, True]
    shutil.copy("models/net-0000.params", "models/net-0001.params")
    assert not convert()["net-symbol.json"].skipped


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('["*"]\nbatchsize = 2', 'Did you mean "batch_size"'),
        ('["*yolo*"]\nopset = 13', 'no model matches "*yolo*"'),
        ('["*"]\ninput_shapes = {x = "1,2"}', 'the shape of "x"'),
        ('["*"]\ncheck = "no"', "true or false"),
        ("opset = 13", "outside any table"),
        ("[*a*]", "in quotes"),
    ],
)
def test_a_mistake_in_the_options_is_reported_before_work_starts(command, text, message):
    fleet("a.nnp")
    Path("fleet.toml").write_text(text)
    assert message in " ".join(command("convert models out --to onnx --options fleet.toml", status=2).split())
    assert not Path("out").exists()


def test_the_survey_puts_the_operators_that_block_most_first(command):
    fleet("good.nnp")
    for name, operators in {"a": ["Rare", "Common"], "b": ["Common"]}.items():
        nodes = [onnx.helper.make_node(operator, ["x"], [operator], domain="fork") for operator in operators]
        x, *ys = (onnx.helper.make_tensor_value_info(port, 1, [1]) for port in ["x", *operators])
        onnx.save(onnx.helper.make_model(onnx.helper.make_graph(nodes, name, [x], ys)), f"models/{name}.onnx")
    outcomes = json.loads(command("convert models out --to nnp --dry-run --json --jobs 1", status=2))
    assert [(each["operator"][-4:], each["models"]) for each in outcomes[0]["blockers"]] == [("mmon", 2), ("Rare", 1)]
    summary = " ".join(command("convert models out --to nnp --dry-run --jobs 1", status=2).split()).split("Failures")[1]
    assert "2 unsupported operators" in summary and summary.index("Common") < summary.index("Rare")
    assert not Path("out").exists()


def test_a_zip_is_a_model_only_if_it_holds_a_checkpoint(folder):
    Path("models").mkdir()
    for name, files in ("net", netfmt.save("a-symbol.json", netfmt.load("lenet.nnp"))), ("data", [Path("lenet.nnp")]):
        with zipfile.ZipFile(f"models/{name}.zip", "w") as archive:
            for file in files:
                archive.write(file, file.name)
    assert [outcome.error for outcome in convert().values()] == [None]
    assert left_in("out") == ["net.onnx", "netfmt-report.json"]


def test_the_outline_of_a_plugin_is_printed_as_lines(command):
    Path("models").mkdir()
    symbol, _ = netfmt.save("models/a-symbol.json", netfmt.load("lenet.nnp"))
    symbol.write_text(symbol.read_text().replace('"Pooling"', '"ForkPooling"'))
    lines = command("convert models out --to onnx --jobs 1", status=2).splitlines()
    assert "@netfmt.mxnet_operator('ForkPooling')" in map(str.strip, lines)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_crash_or_a_timeout_costs_only_that_model(mishaps):
    fleet("a.nnp", "b-crash.nnp", "c-slow.nnp", "d.nnp")
    with ThreadPoolExecutor(2) as pool:
        outcomes = convert(pool=pool, timeout=8)
    assert [outcome.cause for outcome in outcomes.values()] == [None, "crashed", "timed out", None]
    assert left_in("out") == ["a.onnx", "d.onnx", "netfmt-report.json"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_pool_that_breaks_loses_no_model(folder):
    fleet("a.nnp", "b.nnp", "c.nnp")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, pytest.warns(netfmt.NetfmtWarning, match="worker died"):
        os.kill(pool.submit(os.getpid).result(), signal.SIGKILL)
        assert [outcome.error for outcome in convert(pool=pool).values()] == [None] * 3


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGKILL", None)])
def test_a_signal_leaves_no_worker_and_no_hidden_folder(mishaps, folder, number):
    fleet("a.nnp", "b-slow.nnp", "c.nnp")
    start = "import signal, sys, netfmt.cli; signal.signal(2, signal.default_int_handler); sys.exit(netfmt.cli.main())"
    arguments = ["convert", "models", "out", "--to", "onnx", "--jobs", "1", "--no-check"]
    command = subprocess.Popen(
        [sys.executable, "-c", start, *arguments], stderr=subprocess.PIPE, start_new_session=True
    )
    while not (list(folder.glob("waiting-*")) and Path("out/netfmt-report.json").exists()):
        assert command.poll() is None
        time.sleep(0.05)
    os.killpg(command.pid, number)
    errors = command.communicate(timeout=30)[1]  # the worker shares this pipe, so it has gone too
    assert (command.returncode, errors) == (-number if number == signal.SIGKILL else 128 + number, b"")
    assert left_in("out") == ["a.onnx", "netfmt-report.json"]
    os.remove("models/b-slow.nnp")
    assert [outcome.skipped for outcome in convert().values()] == [True, False]


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_sigterm_during_one_conversion_leaves_no_hidden_folder(folder):
    Path("out").mkdir()
    start = (
        "import os, sys, netfmt.cli; from netfmt.conversion import single;"
        "single.publish = lambda *_: os.kill(os.getpid(), 15); sys.exit(netfmt.cli.main())"
    )
    done = subprocess.run([sys.executable, "-c", start, "convert", "lenet.nnp", "out/a.onnx"])
    assert (done.returncode, left_in("out")) == (128 + signal.SIGTERM, [])


def test_a_bucket_converts_on_a_dask_cluster_whose_worker_is_killed(mishaps, command, bucket):  # noqa: F811
    import dask.config
    import distributed

    for name in ("a", "b-killer", "deep/c"):
        bucket.put(f"old/{name}.nnp", Path("lenet.nnp").read_bytes())
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **settings) as cluster,
    ):
        line = f"convert {bucket.url}/old {bucket.url}/new --to onnx --dask {cluster.scheduler_address} --json"
        outcomes = json.loads(command(line, status=2))
    assert [outcome["cause"] for outcome in outcomes] == [None, "its worker failed", None]
    written = [name for name in bucket.contents() if name.startswith("new/")]
    assert written == ["new/a.onnx", "new/deep/c.onnx", "new/netfmt-report.json"]
    bucket.store.rm(f"{bucket.name}/old/b-killer.nnp")
    assert "Skipped 2" in command(f"convert {bucket.url}/old {bucket.url}/new --to onnx")
