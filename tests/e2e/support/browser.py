"""One tab of a headless Chromium, driven by the DevTools protocol over a pair of pipes."""

import json
import os
import select
import shutil
import subprocess
from pathlib import Path
from typing import Any

from support.programs import PATIENCE_SECONDS, Json, wait_until

PROGRAM = shutil.which("chromium-headless-shell") or shutil.which("google-chrome")

_FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # It refuses to start as root otherwise.
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# It would otherwise call the machine's own services.
_NO_BUS = {"DBUS_SYSTEM_BUS_ADDRESS": "disabled:", "DBUS_SESSION_BUS_ADDRESS": "disabled:"}
_SHIFT = 8


class Browser:
    """As a context manager it quits on exit. `events` are those since open()."""

    def __init__(self, profile: Path) -> None:
        # It reads descriptor 3 and writes 4.
        launcher = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"]
        self._process = subprocess.Popen(
            [*launcher, str(PROGRAM), *_FLAGS, f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | _NO_BUS | {"HOME": str(profile)},
        )
        assert self._process.stdin and self._process.stdout
        self._commands, self._replies = self._process.stdin, self._process.stdout
        self._pending = b""
        self._last_id = 0
        self._session: Json = {}
        self.events: list[Json] = []
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Runtime", "Log", "Network", "Page"):
            self.call(f"{domain}.enable")

    def __enter__(self) -> "Browser":
        return self

    def __exit__(self, *_: object) -> None:
        self._commands.close()
        self._process.terminate()
        self._process.wait(PATIENCE_SECONDS)
        self._replies.close()

    def _receive(self) -> Json:
        while b"\0" not in self._pending:
            assert select.select([self._replies], [], [], PATIENCE_SECONDS)[0], "Chromium hangs"
            chunk = os.read(self._replies.fileno(), 1 << 20)
            assert chunk, "Chromium has quit"
            self._pending += chunk
        data, _, self._pending = self._pending.partition(b"\0")
        message: Json = json.loads(data)
        return message

    def call(self, method: str, **params: Any) -> Json:
        self._last_id += 1
        command = {"id": self._last_id, "method": method, "params": params} | self._session
        self._commands.write(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != self._last_id:
            self.events.append(message)
        assert "error" not in message, message
        result: Json = message["result"]
        return result

    def heard(self, method: str) -> list[Json]:
        """Returns the parameters of those events."""
        self.call("Runtime.evaluate", expression="0")
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, url: str, width: int = 1200, height: int = 800, scale: float = 1) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": scale}
        self.call("Emulation.setDeviceMetricsOverride", mobile=False, **size)
        for address in ("about:blank", url):
            self.events.clear()
            self.call("Page.navigate", url=address)
            wait_until(lambda: self.heard("Page.loadEventFired"), f"{address} to load")

    def run(self, body: str, **names: Any) -> Any:
        """Runs the body of an async function, which sees `names`, and `$` and `$$` to query."""
        reply = self.call(
            "Runtime.evaluate",
            expression=f"""(async ({{{", ".join(names)}}}) => {{
                const $ = (selector) => document.querySelector(selector);
                const $$ = (selector) => [...document.querySelectorAll(selector)];
                {body}
            }})({json.dumps(names)})""",
            awaitPromise=True,
            returnByValue=True,
        )
        assert "exceptionDetails" not in reply, reply["result"].get("description")
        return reply["result"].get("value")

    def texts(self, selector: str) -> list[str]:
        """Returns the text of each matching element that can be seen."""
        shown = "return $$(s).filter((e) => e.checkVisibility()).map((e) => e.textContent)"
        texts: list[str] = self.run(shown, s=selector)
        return texts

    def wait_for(self, selector: str) -> list[str]:
        wait_until(lambda: self.texts(selector), selector)
        return self.texts(selector)

    def click(self, selector: str) -> None:
        middle = """$(s).scrollIntoView({block: "nearest"});
            const box = $(s).getBoundingClientRect();
            return {x: box.x + box.width / 2, y: box.y + box.height / 2}"""
        place = self.run(middle, s=selector)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def type(self, text: str) -> None:
        self.call("Input.insertText", text=text)

    def press_enter(self, shift: bool = False) -> None:
        key = {"key": "Enter", "windowsVirtualKeyCode": 13, "modifiers": _SHIFT * shift}
        self.call("Input.dispatchKeyEvent", type="keyDown", text="\r", **key)
        self.call("Input.dispatchKeyEvent", type="keyUp", **key)

    def choose_files(self, selector: str, *paths: Path) -> None:
        query = f"document.querySelector({json.dumps(selector)})"
        node = self.call("Runtime.evaluate", expression=query)["result"]["objectId"]
        self.call("DOM.setFileInputFiles", objectId=node, files=list(map(str, paths)))

    def requests(self) -> list[Json]:
        return [each["request"] for each in self.heard("Network.requestWillBeSent")]

    def faults(self) -> list[str]:
        """Returns uncaught exceptions and what broke the page's policy."""
        entries = [each["entry"] for each in self.heard("Log.entryAdded")]
        thrown = [str(each["exceptionDetails"]) for each in self.heard("Runtime.exceptionThrown")]
        return thrown + [each["text"] for each in entries if each["source"] == "security"]
