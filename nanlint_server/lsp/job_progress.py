"""The progress of one job, as the editor shows it."""

import uuid
from concurrent.futures import Future

from lsprotocol import types

from nanlint_server.lsp.markup import notice
from nanlint_server.lsp.session import Session

Token = int | str


class JobProgress:
    """Sends nothing under a token of its own until the editor has agreed to it. The job does not wait."""

    def __init__(self, session: Session, title: str, token: Token | None) -> None:
        self._session, self._title = session, notice(title)
        self.token = str(uuid.uuid4()) if token is None else token
        self._latest: types.WorkDoneProgressReport | None = None
        self._has_begun = self._has_ended = False
        if token is not None:
            self._begin()
        elif session.supports("window.work_done_progress"):
            params = types.WorkDoneProgressCreateParams(self.token)
            asked = session.protocol.send_request(types.WINDOW_WORK_DONE_PROGRESS_CREATE, params)
            asked.add_done_callback(self._answered)

    def _answered(self, answer: Future[object]) -> None:
        if not (self._has_ended or answer.cancelled() or answer.exception()):
            self._begin()

    def _begin(self) -> None:
        self._has_begun = True
        self._send(types.WorkDoneProgressBegin(title=self._title, cancellable=True, percentage=0))
        if self._latest:
            self._send(self._latest)

    def report(self, done: int, total: int, label: str) -> None:
        percentage = min(100 * done // total, 100) if total else None
        self._latest = types.WorkDoneProgressReport(
            cancellable=True, message=notice(label), percentage=percentage
        )
        self._send(self._latest)

    def close(self) -> None:
        self._send(types.WorkDoneProgressEnd())
        self._has_ended = True

    def _send(self, value: object) -> None:
        if self._has_begun and not self._has_ended:
            self._session.progress(types.ProgressParams(self.token, value))
