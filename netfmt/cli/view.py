"""Open a model in Netron, served to this machine only.

Needs the extra `view`. Runs until Ctrl-C.
"""

import argparse

from netfmt.cli import flags, terminal

EXAMPLES = """
netfmt view model.nnp
netfmt view net-symbol.json --epoch 10 --port 8080 --no-browser
"""


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_files(parser)
    flags.add_epoch(parser)
    parser.add_argument("--port", type=flags.count, default=0, metavar="N", help="default: any that is free")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")


def execute(arguments: argparse.Namespace) -> int:
    import contextlib
    import signal
    import time
    import webbrowser

    from netfmt.report.viewing import serving

    with (
        serving(arguments.files, port=arguments.port, epoch=arguments.epoch) as url,
        contextlib.suppress(KeyboardInterrupt),
    ):
        # Either signal must get to remove the copy that is being served.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        terminal.say(f"Serving at {url} until Ctrl-C")
        if not arguments.no_browser:
            webbrowser.open(url)
        while True:
            time.sleep(60)
    return 0
