"""`ots-server`: read the settings, load and warm the model, and only then open the port."""

import argparse
import ipaddress
import logging
import os
import signal
import socket
import sys
from typing import Any

import uvicorn

from ots.engine import DEFAULT_MODEL, Engine
from ots.errors import OtsError
from ots.prompting.budget import LIMIT_HELP, Budget
from ots.server.app import create_app, log
from ots.server.protocol import Uploads

# After SIGTERM, what is running has this long to finish. Kubernetes kills at 30 seconds.
GRACE_SECONDS = 25
# Each one's default, type and meaning.
_SETTINGS: dict[str, tuple[object, type, str]] = {
    "model": (None, str, f"a hub id or a folder (default: the calibration's, or {DEFAULT_MODEL})"),
    "revision": (None, str, "its branch, tag or commit (default: the calibration's, or main)"),
    "backend": ("auto", str, "the library that runs the model: auto, mlx or torch"),
    "dtype": ("auto", str, "the model's float type: auto, float32, bfloat16 or float16"),
    "orders": ("balanced", str, "a choice's options in several orders (balanced), or as written"),
    "batching": ("auto", str, "share passes always, never, or where that changes no answer (auto)"),
    "api_key": (None, str, "the bearer key that clients must send"),
    **{name: (getattr(Budget, name), int, meaning) for name, meaning in LIMIT_HELP.items()},
    "memory_limit_gb": (None, float, "a hint to MLX; only the token limits set a firm bound"),
}


def parse_settings(arguments: list[str] | None = None) -> dict[str, Any]:
    parser = argparse.ArgumentParser(
        prog="ots-server",
        description="Answer yes/no, choice and score questions about documents over HTTP, with a "
        "local model. The API is TypeSafe's System One protocol, so its clients work.",
    )

    for name, (default, kind, meaning) in _SETTINGS.items():
        variable = f"OTS_{name.upper()}"
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            type=kind,
            default=os.environ.get(variable) or default,
            metavar=variable,
            help=meaning + ("" if default is None else f" (default: {default})"),
        )
    parser.add_argument(
        "--calibration",
        action="append",
        metavar="OTS_CALIBRATION",
        help="a calibration.json to apply to the answers; repeat the flag to merge several",
    )
    default = "(default: %(default)s)"
    parser.add_argument("--host", default="127.0.0.1", help=f"the address to listen on {default}")
    parser.add_argument("--port", type=int, default=8000, help=f"the port to listen on {default}")
    parser.epilog = "Each OTS_ name is also an environment variable, which its flag overrides."
    settings = vars(parser.parse_args(arguments))
    paths = settings["calibration"] or [os.environ.get("OTS_CALIBRATION") or None]
    return settings | {"calibration": paths if len(paths) > 1 else paths[0]}


def reserve(host: str, port: int) -> socket.socket:
    """Bind without listening: a taken port fails before the load, and clients are still refused."""
    listener = socket.socket(
        socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP
    )
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise OtsError(
            f"Cannot listen on {host}:{port} ({error}). Choose another --host or --port."
        ) from None
    return listener


def exposure_warning(address: str, api_key: str | None) -> str | None:
    if api_key or ipaddress.ip_address(address).is_loopback:
        return None
    return f"Anyone who can reach {address} can use this server: it has no key. Set OTS_API_KEY."


class StoppableServer(uvicorn.Server):
    """Left to itself, uvicorn would wait for ever on a client that has stalled."""

    def __init__(self, engine: Engine, api_key: str | None) -> None:
        self._uploads = Uploads()
        app = create_app(engine, api_key, uploads=self._uploads)
        super().__init__(
            uvicorn.Config(
                app, log_level="warning", access_log=False, timeout_graceful_shutdown=GRACE_SECONDS
            )
        )

    def serve_on(self, listener: socket.socket) -> None:
        listener.listen()
        # uvicorn finishes what is running and then raises the signal again, which ends here.
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda *_: sys.exit(0))
        address, port = listener.getsockname()[:2]
        log.info("Serving on http://%s:%d", f"[{address}]" if ":" in address else address, port)
        self.run([listener])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._uploads.stop()
        await super().shutdown(sockets)


def main() -> None:
    settings = parse_settings()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    api_key = settings.pop("api_key")
    try:
        with reserve(settings.pop("host"), settings.pop("port")) as listener:
            if warning := exposure_warning(listener.getsockname()[0], api_key):
                log.warning(warning)
            log.info("Loading %s", settings["model"] or "the model")
            with Engine(**settings) as engine:
                manner = "together" if engine.batches() else "one at a time"
                log.info("Requests that wait are read %s", manner)
                StoppableServer(engine, api_key).serve_on(listener)
    except (OtsError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
