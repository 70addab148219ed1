"""Binds the protocol's requests to the features."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from nanlint_server.errors import NanlintError
from nanlint_server.internal_errors import internal_error
from nanlint_server.ir import dtypes
from nanlint_server.lsp.code_actions import code_actions, resolved
from nanlint_server.lsp.features import actions, navigation, outline
from nanlint_server.lsp.features.code_lenses import lenses
from nanlint_server.lsp.features.completion import complete
from nanlint_server.lsp.features.folding import folds
from nanlint_server.lsp.features.hover import Hover, hover
from nanlint_server.lsp.features.inlay_hints import inlay_hints
from nanlint_server.lsp.features.op_manual import op_manual
from nanlint_server.lsp.features.signature_help import signature_help
from nanlint_server.lsp.features.view import SMALL_FILE, View
from nanlint_server.lsp.fix_on_save import before_save
from nanlint_server.lsp.markup import content, unticked
from nanlint_server.lsp.prover import DocumentProver
from nanlint_server.lsp.session import Session
from nanlint_server.lsp.text import Json

Handler = Callable[[Any], Awaitable[Any]]

# How long a hover waits for a running analysis. It waits longer where the last analysis cannot answer,
# if the file is small enough for the next one to end soon.
_HOVER_SECONDS, _PATIENT_SECONDS = 0.1, 2.0
# How long the proof is waited for, by a hover on a half value and by a code lens.
_HALF_SECONDS, _LENS_SECONDS = 1.0, 5.0
# These ask about the text before the cursor, so typing on does not spoil them.
_WHILE_TYPING = (types.CompletionParams, types.SignatureHelpParams)


def answer(session: Session, method: str, handler: Handler, options: object = None) -> None:
    """Registers a request. A job that cannot be done is answered with one line."""

    async def guarded(params: Any) -> Any:
        try:
            return await handler(params)
        except NanlintError as error:
            raise JsonRpcException(unticked(str(error)), types.LSPErrorCodes.RequestFailed) from None
        except JsonRpcException:
            raise
        except Exception as error:
            raise JsonRpcException(
                unticked(internal_error(method, error)), types.ErrorCodes.InternalError
            ) from None

    session.feature(method, options)(guarded)


class Requests:
    def __init__(self, session: Session) -> None:
        self._session = session

    def register(self) -> None:
        for method, (feature, options) in self._features().items():
            answer(self._session, method, self._on_present_text(feature), options)
        answer(self._session, types.TEXT_DOCUMENT_HOVER, self._hover)
        answer(self._session, types.TEXT_DOCUMENT_CODE_LENS, self._lenses)
        kinds = types.CodeActionOptions([actions.QUICK_FIX, actions.FIX_ALL], resolve_provider=True)
        answer(self._session, types.TEXT_DOCUMENT_CODE_ACTION, self._actions, kinds)
        answer(self._session, types.CODE_ACTION_RESOLVE, partial(resolved, self._session))
        answer(self._session, types.COMPLETION_ITEM_RESOLVE, self._resolve_completion)
        answer(self._session, types.TEXT_DOCUMENT_WILL_SAVE_WAIT_UNTIL, partial(before_save, self._session))

    def _features(self) -> dict[str, tuple[Callable[[View, Any], Any], object]]:
        def at_cursor(feature: Callable[[View, int], Any]) -> Callable[[View, Any], Any]:
            return lambda view, params: feature(view, view.text.offset(params.position))

        return {
            types.TEXT_DOCUMENT_DEFINITION: (at_cursor(navigation.definition), None),
            types.TEXT_DOCUMENT_DECLARATION: (at_cursor(navigation.declaration), None),
            types.TEXT_DOCUMENT_DOCUMENT_HIGHLIGHT: (at_cursor(navigation.highlights), None),
            types.TEXT_DOCUMENT_PREPARE_RENAME: (at_cursor(navigation.prepare_rename), None),
            types.TEXT_DOCUMENT_REFERENCES: (_references, None),
            types.TEXT_DOCUMENT_RENAME: (_rename, None),
            types.TEXT_DOCUMENT_DOCUMENT_SYMBOL: (self._symbols, None),
            types.TEXT_DOCUMENT_FOLDING_RANGE: (lambda view, _: folds(view), None),
            types.TEXT_DOCUMENT_INLAY_HINT: (self._inlay_hints, None),
            types.TEXT_DOCUMENT_COMPLETION: (
                at_cursor(complete),
                types.CompletionOptions(trigger_characters=list('(<,"%@:'), resolve_provider=True),
            ),
            types.TEXT_DOCUMENT_SIGNATURE_HELP: (
                at_cursor(signature_help),
                types.SignatureHelpOptions(
                    trigger_characters=list("(<,{%"), retrigger_characters=list(")>=")
                ),
            ),
        }

    def _on_present_text(self, feature: Callable[[View, Any], Any]) -> Handler:
        async def handle(params: Any) -> Any:
            position = params.position if isinstance(params, _WHILE_TYPING) else None
            view = await self._view(params.text_document.uri, position)
            # On a thread, so that edits are read meanwhile.
            return view and await asyncio.to_thread(feature, view, params)

        return handle

    async def _view(self, uri: str, up_to: types.Position | None = None) -> View | None:
        """Waits for the analysis of the present text, which must not change before `up_to`, or at all."""
        document = self._session.documents.get(uri)
        if not document:
            return None
        text = document.text
        await document.settled()
        kept = text.string[: text.offset(up_to)] if up_to else None
        if document.text is not text and (kept is None or not document.text.string.startswith(kept)):
            raise JsonRpcException("the document has changed", types.LSPErrorCodes.ContentModified)
        return document.view(text)

    async def _hover(self, params: types.HoverParams) -> Json | None:
        document = self._session.documents.get(params.text_document.uri)
        if not document:
            return None
        if document.is_settled and document.checker.weights_changed():
            self._session.refresh()
        text, offset = document.text, document.text.offset(params.position)
        # Taken first: more edits may come during the wait.
        view, then = document.view(text), document.analysed_offset(offset)
        is_patient = then is None and len(text.string) < SMALL_FILE
        await document.settled(_PATIENT_SECONDS if is_patient else _HOVER_SECONDS)
        if document.is_settled and document.text is text:
            view, then = document.view(text), offset
        formats = self._session.supports("text_document.hover.content_format", ())
        if not view or then is None:
            return {"contents": content("nanlint is still analysing this file.", formats)}
        found = await _hover_with_bounds(document.prover, view, then)
        return found and {
            "contents": content("\n\n".join(filter(None, found.paragraphs)), formats),
            "range": text.range(found.span.shifted(offset - then)),
        }

    def _symbols(self, view: View, _: object) -> object:
        document = self._session.documents.get(view.uri)
        nested = self._session.supports("text_document.document_symbol.hierarchical_document_symbol_support")
        return outline.symbols(view, document.outline if document else {}, bool(nested))

    def _inlay_hints(self, view: View, params: types.InlayHintParams) -> list[Json]:
        wanted = self._session.preferences.server["inlayHints"]
        return inlay_hints(view, view.text.span(params.range)) if wanted else []

    async def _lenses(self, params: types.CodeLensParams) -> list[Json] | None:
        view = await self._view(params.text_document.uri)
        document = self._session.documents.get(params.text_document.uri)
        if not view or not document:
            return None
        if not self._session.preferences.server["codeLens"]:
            return []
        # An editor that can be told to ask again is told so when the proof ends.
        waits = view.report.has_half and not self._session.redraws_lenses
        proof = await document.prover.proof_of(view.report, _LENS_SECONDS * waits)
        return lenses(replace(view, proof=proof), self._session.preferences.server["parityOptions"])

    async def _actions(self, params: types.CodeActionParams) -> list[Json] | None:
        view = await self._view(params.text_document.uri)
        document = self._session.documents.get(params.text_document.uri)
        return await code_actions(self._session, document, view, params) if view and document else None

    async def _resolve_completion(self, item: types.CompletionItem) -> types.CompletionItem:
        if isinstance(item.data, dict) and "opset" in item.data:
            manual = await asyncio.to_thread(op_manual, item.label, item.data["opset"])
            formats = self._session.supports(
                "text_document.completion.completion_item.documentation_format", ()
            )
            shown = content(manual, formats)
            is_markdown = shown["kind"] == types.MarkupKind.Markdown
            item.documentation = (
                types.MarkupContent(types.MarkupKind.Markdown, manual) if is_markdown else shown["value"]
            )
        return item


async def _hover_with_bounds(prover: DocumentProver, view: View, offset: int) -> Hover | None:
    """A hover on a float brings the proof forward, and waits a moment for it."""
    proof = await prover.proof_of(view.report)
    found = await asyncio.to_thread(hover, replace(view, proof=proof), offset)
    if proof or not found or not found.roundings & {dtypes.FLOAT, *dtypes.HALVES}:
        return found
    prover.hurry()
    proof = await prover.proof_of(
        view.report, _HALF_SECONDS if found.roundings & dtypes.HALVES else _HOVER_SECONDS
    )
    return await asyncio.to_thread(hover, replace(view, proof=proof), offset) if proof else found


def _references(view: View, params: types.ReferenceParams) -> list[Json]:
    return navigation.references(view, view.text.offset(params.position), params.context.include_declaration)


def _rename(view: View, params: types.RenameParams) -> Json | None:
    return navigation.rename(view, view.text.offset(params.position), params.new_name)
