"""The desktop's clipboard. A terminal pastes only text, so an image is fetched with wl-paste or xclip."""

import shutil
import subprocess
from collections.abc import Callable, Mapping

from pi_core.errors import UserError
from pi_core.files import MEGABYTE
from pi_core.frontends.attachments import MAX_IMAGE_BYTES, Fit
from pi_core.messages import ImageContent

_SECONDS = 5
_IMAGES = ("image/png", "image/jpeg", "image/webp", "image/gif", "image/bmp")
_TEXTS = ("text/plain;charset=utf-8", "UTF8_STRING", "text/plain")
# The variable that shows the desktop, the program, its arguments to list the types, and those before a type to read.
_PROGRAMS = (
    ("WAYLAND_DISPLAY", "wl-paste", ("--list-types",), ("--no-newline", "--type")),
    ("DISPLAY", "xclip", ("-selection", "clipboard", "-o", "-t", "TARGETS"), ("-selection", "clipboard", "-o", "-t")),
)


class Clipboard:
    def __init__(self, environment: Callable[[], Mapping[str, str]], fit: Fit) -> None:
        """The environment's PATH must not lead into the project."""
        self._environment, self._fit = environment, fit

    def read(self) -> ImageContent | str:
        """Blocks. Raises UserError."""
        environ = self._environment()
        for variable, name, listing, reading in _PROGRAMS:
            if environ.get(variable) and (program := shutil.which(name, path=environ["PATH"])):
                offered = _output([program, *listing], environ).decode(errors="replace").split()
                kind = next((kind for kind in (*_IMAGES, *_TEXTS) if kind in offered), None)
                if kind is None:
                    raise UserError("The clipboard holds neither text nor a PNG, JPEG, WebP, GIF or BMP image.")
                data = _output([program, *reading, kind], environ)
                return self._image(data, kind) if kind in _IMAGES else data.decode(errors="replace")
        raise UserError(
            "Pasting an image needs a desktop with wl-paste (from wl-clipboard) or xclip. "
            "Without one, as over SSH, save the image and name its path in your message."
        )

    def _image(self, data: bytes, kind: str) -> ImageContent:
        if len(data) > MAX_IMAGE_BYTES:
            raise UserError(f"The clipboard's image is over {MAX_IMAGE_BYTES // MEGABYTE} MB. Copy a smaller one.")
        try:
            return self._fit(data, kind)[0]
        except ValueError as error:
            raise UserError(f"Cannot paste the clipboard's image: {error}") from None


def _output(command: list[str], environ: Mapping[str, str]) -> bytes:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environ, timeout=_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"Cannot read the clipboard: {error}. Copy again.") from None
    if done.returncode:
        raise UserError(f"Cannot read the clipboard: {done.stderr.decode(errors='replace').strip()[:200]}. Copy again.")
    return done.stdout
