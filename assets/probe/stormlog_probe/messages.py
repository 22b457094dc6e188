"""Messages as lines of JSON, by the C half of `json`. The other half takes 10 ms to import."""

from __future__ import annotations

from .hints import Any, Json
from .values import _plain


class _Messages:
    # What the scanner asks of a `JSONDecoder`. Its hooks are all `None`.
    strict, parse_float, parse_int, parse_constant = True, float, int, float

    def __init__(self) -> None:
        import _json

        module: Any = _json
        self.encoder = module.make_encoder(
            None, _plain, module.encode_basestring_ascii, None, ":", ",", False, False, True
        )
        self.scanner = module.make_scanner(self)

    def __getattr__(self, _: str) -> None:
        return None

    def encode(self, message: Json) -> bytes:
        return "".join(self.encoder(message, 0)).encode() + b"\n"

    def decode(self, line: bytes) -> Any:
        return self.scanner(line.decode(), 0)[0]
