"""Bodies that are a file, or a form that holds one."""

import re
from urllib.parse import parse_qsl

from python_multipart import create_form_parser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File

from ..errors import Code, ServiceError, clipped, invalid

_MAX_PARTS = 100
_MAX_FIELDS_BYTES = 2**14
# Enough for the longest text, with 12 bytes for each character.
_MAX_QUERY_BYTES = 2**21

Parts = list[tuple[str, bytes]]


def is_form(content_type: bytes) -> bool:
    return content_type.lower().startswith(b"multipart/form-data")


def is_query_with(name: str, content_type: bytes, body: bytes) -> bool:
    """curl gives this type to any body, so an image's file may have it too."""
    pattern = rb"(?:\w+=[^&]*&){0,%d}%b=" % (_MAX_PARTS, name.encode())
    return content_type.lower().startswith(b"application/x-www-form-urlencoded") and bool(re.match(pattern, body))


def query_parts(body: bytes) -> Parts:
    if len(body) > _MAX_QUERY_BYTES:
        raise ServiceError(Code.TOO_LARGE, f"The form has {len(body)} bytes, and the limit is {_MAX_QUERY_BYTES}.")
    try:
        # Latin-1 keeps each byte as it is.
        pairs = parse_qsl(body.decode("latin-1"), True, encoding="latin-1", max_num_fields=_MAX_PARTS)
    except ValueError:
        raise ServiceError(Code.TOO_LARGE, f"The form has more than {_MAX_PARTS} fields.") from None
    return [(name, value.encode("latin-1")) for name, value in pairs]


def file_in(parts: Parts, name: str) -> bytes:
    if len(files := [value for key, value in parts if key == name]) != 1:
        names = clipped(", ".join(key for key, _ in parts), 200) or "none"
        raise invalid(name, f"The form must have one file named {name}, and its fields are {names}.")
    if not files[0]:
        raise invalid(name, f"The body is empty, but it must be the {name}'s file, or a form with that as {name}.")
    return files[0]


def fields_of(pieces: list[bytes]) -> Parts:
    """Of a form that is encoded as a query is. A long one is something else, and has none."""
    text = b"".join(pieces).decode(errors="replace") if sum(map(len, pieces)) <= _MAX_FIELDS_BYTES else ""
    return [(name, value.encode()) for name, value in parse_qsl(text)]


def parts_of(content_type: bytes, pieces: list[bytes]) -> Parts:
    parts: Parts = []

    def add(name: bytes | None, value: bytes | None) -> None:
        parts.append(((name or b"").decode(errors="replace"), value or b""))
        if len(parts) > _MAX_PARTS:
            raise ServiceError(Code.TOO_LARGE, f"The form has more than {_MAX_PARTS} fields.")

    def add_file(file: File) -> None:
        file.file_object.seek(0)
        add(file.field_name, file.file_object.read())

    def add_field(field: Field) -> None:
        add(field.field_name, field.value)

    try:
        in_memory = {"MAX_MEMORY_FILE_SIZE": sum(map(len, pieces))}
        parser = create_form_parser({"Content-Type": content_type}, add_field, add_file, config=in_memory)
        pieces.reverse()
        while pieces:
            parser.write(pieces.pop())
        parser.finalize()
    except (FormParserError, ValueError) as error:
        raise ServiceError(Code.UNREADABLE, f"The form cannot be read: {clipped(str(error), 200)}") from None
    return parts
