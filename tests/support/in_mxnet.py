"""Runs exported checkpoints in real MXNet. Run as a script, it is the half that lives in MXNet's interpreter."""

import pickle
import sys
import warnings
from pathlib import Path

import netfmt


def run_all(mxnet, folder, jobs):
    """`jobs` maps a key to a model and its inputs. Gives each the outputs of every loader, or the text of an error."""
    results, feeds = {}, {}
    for number, (key, (model, inputs)) in enumerate(jobs.items()):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", netfmt.NetfmtWarning)
                netfmt.save(folder / f"{number}-symbol.json", model, durable=False)
        except netfmt.UnsupportedError as error:
            results[key] = f"refused: {error}"
        else:
            feeds[key] = (
                str(folder / str(number)),
                {name: (x.shape, x.ravel().tolist()) for name, x in inputs.items()},
            )
    ledger = folder / "ledger.pickle"
    ledger.write_bytes(pickle.dumps(feeds))
    mxnet.command(__file__, ledger)
    return results | pickle.loads(ledger.read_bytes())


def _in_executor(mx, prefix, feed):
    symbol, arguments, states = mx.model.load_checkpoint(prefix, 0)
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", **{name: x.shape for name, x in feed.items()})
    executor.copy_params_from(arguments, states)
    # oneDNN keeps what it takes for weights from the first run, so that run must not be the one that is checked.
    executor.forward(**{name: x * 0.5 if (x != x.round()).sum() else x for name, x in feed.items()})[0].wait_to_read()
    return executor.forward(**feed)


def _in_gluon(mx, prefix, feed):
    block = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", list(feed), f"{prefix}-0000.params")
    outputs = block(*feed.values())
    return outputs if isinstance(outputs, list) else [outputs]


def _outputs(mx, prefix, inputs):
    names = mx.sym.load(f"{prefix}-symbol.json").list_arguments()
    feed = {name: mx.nd.array(values).reshape(shape or 1) for name, (shape, values) in inputs.items() if name in names}
    loaders = (
        {"executor": _in_executor, "gluon": _in_gluon} if feed else {"executor": _in_executor}
    )  # Gluon needs inputs
    try:
        return {name: [y.asnumpy() for y in run(mx, prefix, feed)] for name, run in loaders.items()}
    except (mx.MXNetError, RuntimeError, ValueError, AssertionError) as error:
        return f"invalid: {str(error)[-400:]}"


if __name__ == "__main__":
    import mxnet

    ledger = Path(sys.argv[1])
    feeds = pickle.loads(ledger.read_bytes())
    ledger.write_bytes(pickle.dumps({key: _outputs(mxnet, *job) for key, job in feeds.items()}))
