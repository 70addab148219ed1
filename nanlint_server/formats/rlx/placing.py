"""Puts statements and comments around a statement, or takes it out. It may share its lines with others."""

import re

from nanlint_server.ir.source import Span, TextEdit, line_above, line_end, line_end_of, line_start

_KEEP = "// nanlint: keep"
_KEEP_COMMENT = re.compile(r"//[ \t]*nanlint:[ \t]*keep\b")
_OWN_COMMENT = re.compile(r"//[ \t]*nanlint:[ \t]*(?:keep|ignore)(?![\w-])")
_IGNORE_COMMENT = re.compile(r"//[ \t]*nanlint:[ \t]*ignore[ \t][^\r\n]*")
_BLANKS = re.compile(r"[ \t]*")


class Place:
    def __init__(self, text: str, start: int, length: int) -> None:
        self.text, self.start, self.end = text, start, start + length
        self.first, self.last = line_start(text, start), line_end(text, self.end)
        self.line_end = line_end_of(text)
        self.indent = text[self.first : self._after_blanks(self.first)]
        self.next = self._after_blanks(self.end)
        self.begins_line = self.first + len(self.indent) == start
        self.ends_line = self.next == self.last or text.startswith("//", self.next)
        self.own_lines = Span(self._comments_start(), self.last)
        around = (self.own_lines.start, start), (self.end, self.last)
        self.is_kept = any(_KEEP_COMMENT.search(text, *part) for part in around)

    def above(self, statements: list[str]) -> TextEdit:
        """They go above the statement's comments, which may be settings for it."""
        if not self.begins_line:
            return TextEdit(Span(self.start, self.start), "".join(f"{each} " for each in statements))
        at, lead = (
            self.own_lines.start,
            f"{self.indent}{_KEEP}{self.line_end}" * self.is_kept + self.indent,
        )
        return TextEdit(Span(at, at), "".join(lead + each + self.line_end for each in statements))

    def below(self, statements: list[str], stand_for_it: bool = False) -> list[TextEdit]:
        """Those that stand for the statement get its `keep` and `ignore` comments."""
        at, gap = (self.last, self.line_end + self.indent) if self.ends_line else (self.end, " ")
        if stand_for_it and self.ends_line:
            comments = [_KEEP] * self.is_kept + _IGNORE_COMMENT.findall(self.text, *self.own_lines)
            gap += "".join(comment + gap for comment in comments)
        return [TextEdit(Span(at, at), gap + each) for each in statements]

    def keeping(self) -> list[TextEdit]:
        """A comment covers a whole line, so the statement gets one of its own."""
        new_line = self.line_end + self.indent
        if self.begins_line:
            comment = TextEdit(Span(self.first, self.first), f"{self.indent}{_KEEP}{self.line_end}")
        else:
            comment = TextEdit(Span(self.start, self.start), f"{new_line}{_KEEP}{new_line}")
        return [comment] if self.ends_line else [comment, TextEdit(Span(self.end, self.next), new_line)]

    def removal(self) -> TextEdit:
        # A setting for this statement that was left behind would pass to the next. Other comments stay.
        is_bare = self.next == self.last or _OWN_COMMENT.match(self.text, self.next)
        if not self.begins_line and self.next == self.last:
            before = self.text[self.first : self.start].rstrip(" \t")
            return TextEdit(Span(self.first + len(before), self.last), "")
        if not self.begins_line or not is_bare:
            return TextEdit(Span(self.start, self.next), "")
        above = line_above(self.text, self.first) if self.first else 0
        start = above if _KEEP_COMMENT.match(self.text, self._after_blanks(above)) else self.first
        end = self.last + 1 + self.text.startswith("\r\n", self.last)
        return TextEdit(Span(start, min(end, len(self.text))), "")

    def _comments_start(self) -> int:
        at = self.first
        while at and self.text.startswith("//", self._after_blanks(above := line_above(self.text, at))):
            at = above
        return at

    def _after_blanks(self, at: int) -> int:
        found = _BLANKS.match(self.text, at)
        return found.end() if found else at
