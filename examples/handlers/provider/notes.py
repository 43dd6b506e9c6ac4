"""A registry provider that keeps notes as files, written with AWS's cloudformation-cli-python-lib."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cloudformation_cli_python_lib import Action, OperationStatus, ProgressEvent, Resource, exceptions
from cloudformation_cli_python_lib.interface import BaseModel

TYPE = "Example::Local::Note"
FOLDER = Path(os.environ.get("NOTES", "notes")).absolute()
FOLDER.mkdir(exist_ok=True)


@dataclass
class Note(BaseModel):  # type: ignore[misc]
    Name: str | None = None
    Text: str | None = None
    Path: str | None = None

    @classmethod
    def _deserialize(cls, fields: dict[str, Any] | None) -> "Note | None":
        return cls(fields.get("Name"), fields.get("Text")) if fields else None


def file_of(request: Any, must_exist: bool = True) -> Path:
    file = FOLDER / f"{Path(request.desiredResourceState.Name).name}.txt"
    if must_exist and not file.exists():
        raise exceptions.NotFound(TYPE, file.stem)
    return file


def found(file: Path) -> Any:
    return ProgressEvent(OperationStatus.SUCCESS, resourceModel=Note(file.stem, file.read_text(), str(file)))


def create(_session: Any, request: Any, context: dict[str, Any]) -> Any:
    file = file_of(request, must_exist=False)
    if context.get("written"):
        return found(file)
    # The token tells a repeat of this request from someone else's note.
    owner = file.with_suffix(".owner")
    if file.exists() and owner.read_text() != request.clientRequestToken:
        raise exceptions.AlreadyExists(TYPE, file.stem)
    owner.write_text(request.clientRequestToken)
    file.write_text(request.desiredResourceState.Text)
    model = request.desiredResourceState
    return ProgressEvent(OperationStatus.IN_PROGRESS, resourceModel=model, callbackContext={"written": True})


def read(_session: Any, request: Any, _context: Any) -> Any:
    return found(file_of(request))


def update(_session: Any, request: Any, _context: Any) -> Any:
    file_of(request).write_text(request.desiredResourceState.Text)
    return found(file_of(request))


def delete(_session: Any, request: Any, _context: Any) -> Any:
    file = file_of(request)
    file.unlink()
    file.with_suffix(".owner").unlink()
    return ProgressEvent(OperationStatus.SUCCESS)


def list_all(_session: Any, _request: Any, _context: Any) -> Any:
    return ProgressEvent(OperationStatus.SUCCESS, resourceModels=[Note(file.stem) for file in FOLDER.glob("*.txt")])


resource = Resource(TYPE, Note)
resource.handler(Action.CREATE)(create)
resource.handler(Action.READ)(read)
resource.handler(Action.UPDATE)(update)
resource.handler(Action.DELETE)(delete)
resource.handler(Action.LIST)(list_all)
