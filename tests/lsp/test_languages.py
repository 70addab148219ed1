"""The table of languages."""

from nanlint_server.formats.files import EXTENSIONS
from nanlint_server.lsp.languages.registry import LANGUAGES


def test_every_text_format_has_a_language():
    assert set(LANGUAGES) == {syntax for syntax in EXTENSIONS.values() if not syntax.is_binary}
