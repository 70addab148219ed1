"""The language of each text format. A document looks its own up once, when it is opened."""

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.formats.rlx.syntax import RLX
from nanlint_server.formats.rlxmodel.syntax import RLXMODEL
from nanlint_server.formats.syntax import Syntax
from nanlint_server.lsp.languages.base import Language
from nanlint_server.lsp.languages.onnx_text import OnnxTextLanguage
from nanlint_server.lsp.languages.rlx import RlxLanguage
from nanlint_server.lsp.languages.rlxmodel import RlxModelLanguage

LANGUAGES: dict[Syntax, Language] = {
    ONNX_TEXT: OnnxTextLanguage(),
    RLX: RlxLanguage(),
    RLXMODEL: RlxModelLanguage(),
}
